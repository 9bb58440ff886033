"""SOURCE FOLDER IDS SETTINGS: quantizes with llm-compressor, and saves the logits that its own files give."""

import json
import sys

import datasets
import numpy as np
import torch
import transformers
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier

source, folder = sys.argv[1:3]
ids, settings = map(json.loads, sys.argv[3:])
modifier = GPTQModifier if settings.pop("gptq", False) else QuantizationModifier
samples = torch.randint(259, (16, 64), generator=torch.manual_seed(0))
data = datasets.Dataset.from_dict({"input_ids": samples, "attention_mask": torch.ones_like(samples)})
recipe = modifier(**{"targets": "Linear", "ignore": ["lm_head"]} | settings)
oneshot(model=source, recipe=recipe, dataset=data, num_calibration_samples=len(data), output_dir=folder)

model = transformers.AutoModelForCausalLM.from_pretrained(folder)
with torch.no_grad():
    model(torch.tensor([ids]))  # which decompresses the weights
    for module in model.modules():
        module.quantization_enabled = False  # Braze doesn't round a checkpoint's activations
    np.save(f"{folder}/logits.npy", model(torch.tensor([ids])).logits[0].float())
