"""SOURCE FOLDER IDS SETTINGS: quantizes with GPTQModel, and saves the logits that it gives from its own files."""

import json
import os
import sys

import numpy as np
import torch

os.cpu_count = lambda: 4  # GPTQModel can't start on fewer


def main():
    from gptqmodel import GPTQModel, QuantizeConfig

    source, folder = sys.argv[1:3]
    ids, settings = map(json.loads, sys.argv[3:])
    model = GPTQModel.load(source, QuantizeConfig(**settings, device="cpu", offload_to_disk=False), dtype=torch.float16)
    samples = torch.randint(259, (16, 1, 64), generator=torch.manual_seed(0))
    model.quantize([{"input_ids": each, "attention_mask": torch.ones_like(each)} for each in samples])
    model.save(folder)
    backend = "torch_awq" if settings.get("quant_method") == "awq" else "torch"
    model = GPTQModel.load(folder, device="cpu", backend=backend, dtype=torch.float16)
    with torch.no_grad():
        np.save(f"{folder}/logits.npy", model(torch.tensor([ids])).logits[0].float())


main()
