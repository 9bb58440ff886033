"""--calibrate, FP8, the divergence that a compile reports, and `braze compare` of a checkpoint."""

import json
import subprocess

import numpy as np
import pytest
import torch
import transformers

import braze
from checkpoints import edit_config, edit_tensors, random_model, save_float, stored_tensors, write_folder
from families import save_decoder
from llama_reference import load_reference
from onnx_sketch import Sketch
from oracle import relative_error
from small_tokenizers import tokenizer_files, write

SIZES = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 270}
E4M3 = torch.float8_e4m3fn


def compiled(saved, target="cpu", **options):
    return braze.compile(saved.folder, target, tune="off", **options)


def divergence(saved, model):
    ids = saved.prompt(200, seed=7)
    want, got = (torch.as_tensor(each.logits(ids)).log_softmax(-1) for each in (saved, model))
    return float((want.exp() * (want - got)).sum(-1).mean())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """As in a trained model, a few features are far larger than the rest."""
    model = random_model(**SIZES)
    for name, parameter in model.named_parameters():
        if "layernorm" in name:
            parameter.data *= torch.where(torch.arange(128) % 16 == 0, 3.0, 0.3)
    result = write_folder(tmp_path_factory.mktemp("float"), model, stored_tensors(model, "f32"))
    write(result.folder, tokenizer_files())
    return result


@pytest.fixture(scope="module")
def nearest(saved):
    return compiled(saved, quantize="int4", calibrate="none")


def test_none_rounds_to_nearest_and_leaves_the_head(saved, nearest):
    ids = saved.prompt(30)
    want = load_reference(saved.folder, "int4", torch.float32)(torch.tensor([ids])).logits[0].detach()
    np.testing.assert_allclose(nearest.logits(ids), want, rtol=0, atol=1e-4)
    assert [each["reason"] for each in nearest.compile_report["left_alone"]] == ["the head"]


def test_int4_is_calibrated_by_default_and_says_what_was_lost(saved, nearest, target, caplog):
    model = compiled(saved, target, quantize="int4")
    assert divergence(saved, model) < 0.5 * divergence(saved, nearest)
    for each in (model, nearest):
        assert 0.5 < each.compile_report["kl_divergence"] / divergence(saved, each) < 2
    assert model.compile_report["calibration"] == "self" and 0 < model.compile_report["equal_top_tokens"] <= 1
    assert "KL divergence" in caplog.messages[-1]
    assert model.inspect()["weight_bytes"] < 0.7 * nearest.inspect()["weight_bytes"]  # by the head and the embedding


def test_a_calibration_is_deterministic_and_cached_by_content(saved, tmp_path, monkeypatch):
    def logits(folder, **options):
        return braze.compile(folder, "cpu", tune="off", quantize="int4", **options).logits([1, 2, 3]).tobytes()

    def entries():
        return {path: path.stat().st_ino for path in (cache / "calibrations").rglob("*") if path.is_file()}

    want = logits(saved.folder)
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(cache := tmp_path / "cache"))
    assert logits(saved.folder, jobs=1) == want
    before, copy = entries(), write_folder(tmp_path / "copy", saved.reference, stored_tensors(saved.reference, "f32"))
    assert logits(copy.folder) == want and entries() == before != {}
    edit_tensors(copy.folder, {"model.norm.weight": torch.ones(128)})
    assert logits(copy.folder) != want


def test_a_text_file_reads_alike_however_it_was_saved(saved, nearest, braze_program, tmp_path):
    text = "".join(np.random.default_rng(0).choice([*"abcdefghijklmnopqrstuvwxyzABCDEFGH é€.,\n"], 3000))
    (tmp_path / "plain.txt").write_text(text, encoding="utf-8")
    (tmp_path / "windows.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    model = compiled(saved, quantize="int4", calibrate=tmp_path / "plain.txt")
    assert divergence(saved, model) < 0.7 * divergence(saved, nearest)
    flags = ["--target", "cpu", "--quantize", "int4", "--calibrate", tmp_path / "windows.txt"]
    subprocess.run([braze_program, "compile", saved.folder, "-o", tmp_path / "model.braze", *flags], check=True)
    assert np.array_equal(braze.load(tmp_path / "model.braze").logits([1, 2]), model.logits([1, 2]))
    (tmp_path / "wide.txt").write_text(text, encoding="utf-16")
    for name, message in ("wide.txt", "isn't UTF-8"), ("absent.txt", "can't read"):
        with pytest.raises(braze.Error, match=message):
            compiled(saved, quantize="int4", calibrate=tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma4_text", "gpt2", "gpt_oss", "phi3", "qwen3_5_moe_text"])
def test_other_families_stay_right(name, tmp_path):
    saved = save_decoder(tmp_path, name)
    own, nearest = (compiled(saved, quantize="int4-channel", calibrate=each) for each in ("self", "none"))
    assert divergence(saved, own) <= divergence(saved, nearest) + 0.01


def test_layers_with_a_norm_before_their_sum_get_more_bits_too(tmp_path):
    saved = save_decoder(tmp_path, "olmo2", hidden_size=192, intermediate_size=256)
    edit_tensors(
        tmp_path, {name: each.tanh() for name, each in saved.reference.state_dict().items()}
    )  # off int4's grid
    layers = compiled(saved, quantize="int4").compile_report["quantized"]
    assert len({each["format"] for each in layers if "layers" in each["weight"]}) > 1


def test_a_model_that_overflows_f16_is_calibrated_in_a_wider_precision(tmp_path):
    model = random_model(**SIZES)
    mlp = model.model.layers[0].mlp
    for each, factor in (mlp.up_proj, 2**10), (mlp.down_proj, 2**10):
        each.weight.data *= factor
    saved = write_folder(tmp_path, model, stored_tensors(model, "f16"))
    with pytest.raises(braze.Error, match="NaN or infinity"):
        compiled(saved).generate([1, 2], 1)
    ours = compiled(saved, quantize="int4", precision="f32")
    assert 0.5 < ours.compile_report["kl_divergence"] / divergence(saved, ours) < 2


def test_an_onnx_model_is_calibrated_on_samples():
    m, dice = Sketch(), np.random.default_rng(0)
    first, second, mix = (dice.standard_normal(shape, np.float32) for shape in ((128, 256), (256, 64), (12, 128)))
    m.show("MatMul", m.step("Relu", m.step("MatMul", m.input("x", ["n", 128]), first)), second)
    *samples, unseen = ({"x": dice.standard_normal((1000, 12), np.float32) @ mix} for _ in range(3))

    def error(**options):
        (got,) = m.compile(quantize="int4", **options).run(unseen).values()
        return relative_error(got, np.maximum(unseen["x"] @ first, 0) @ second)

    assert error(calibrate=samples) < 0.5 * error()
    for wrong, message in ("self", "--input"), ({"y": mix}, "'y'"), ({"x": np.nan * mix}, "NaN"):
        with pytest.raises(braze.Error, match=message):
            error(calibrate=wrong)


def through_fp8(x):
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x / scale).clamp(-448, 448).to(E4M3).float() * scale


def test_fp8_has_a_scale_for_each_channel_and_each_token():
    m, generator = Sketch(), torch.manual_seed(0)
    weight, x = (torch.randn(shape, generator=generator) for shape in ((48, 256), (9, 256)))
    x[0, 0], x[1] = 1e30, 0
    m.show("MatMul", m.input("x", ["n", 256]), weight.T.numpy())
    (got,) = m.compile(quantize="fp8").run({"x": x.numpy()}).values()
    want = through_fp8(x).nan_to_num().double() @ through_fp8(weight).double().T
    assert np.all(np.abs(got - want.numpy()) <= 1e-5 * want.abs().amax(1, keepdim=True).numpy())


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_fp8_rounds_a_layers_rows_as_torch_does(target, tmp_path, precision):
    """A value that crosses a boundary of E4M3 moves by a sixteenth, so the two differ by a part of what FP8 costs."""
    model = random_model(hidden_size=128, intermediate_size=256, num_hidden_layers=1)
    saved = write_folder(tmp_path, model, stored_tensors(model, "f32"))
    ours, ids = compiled(saved, target, quantize="fp8", precision=precision), saved.prompt(40)
    floats = saved.logits(ids)
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            layer.weight.data = through_fp8(layer.weight.data)
            layer.register_forward_pre_hook(lambda _, inputs: through_fp8(inputs[0]))
    want = model(torch.tensor([ids])).logits[0].detach().numpy()
    share = np.linalg.norm(ours.logits(ids) - want) / np.linalg.norm(floats - want)
    assert share < (0.2 if precision == "f32" else 0.9)


def test_an_fp8_cache_has_a_byte_for_each_element_and_saturates(target, tmp_path):
    class Rounding(transformers.DynamicCache):
        def update(self, *arguments, **options):
            return [each.clamp(-448, 448).to(E4M3).float() for each in super().update(*arguments, **options)]

    model = random_model(num_hidden_layers=1)
    model.model.layers[0].self_attn.v_proj.weight.data[:2] *= torch.tensor([[1000], [0.005]])
    saved = write_folder(tmp_path, model, stored_tensors(model, "f32"))
    ours, ids = compiled(saved, target, kv_cache="fp8"), saved.prompt(40)
    want = model(torch.tensor([ids]), past_key_values=Rounding()).logits[0].detach()
    np.testing.assert_allclose(ours.logits(ids), want, rtol=0, atol=1e-4)
    assert ours.inspect()["memory"]["kv_cache_bytes_per_token"] == 2 * 2 * 16


@pytest.mark.usefixtures("cuda_build")
def test_an_fp8_cache_needs_a_gpu_that_converts_it(saved):
    with pytest.raises(braze.UnsupportedError, match="needs sm_89 or later"):
        compiled(saved, "sm_86", kv_cache="fp8")


FLOAT8 = {"type": "float", "num_bits": 8}
# The settings, the scales' name, and the block that each covers.
FP8_FORMATS = {
    "blocks": (
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        "weight_scale_inv",
        (128, 128),
    ),
    "modelopt": ({"quant_method": "modelopt", "quant_algo": "FP8"}, "weight_scale", None),
    "compressed-tensors": (
        {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "config_groups": {
                "0": {"targets": ["Linear"], "weights": FLOAT8 | {"strategy": "channel"}, "input_activations": FLOAT8}
            },
        },
        "weight_scale",
        (1, 999),
    ),
}


@pytest.mark.parametrize("form", FP8_FORMATS)
def test_an_fp8_checkpoint_keeps_its_codes(form, target, tmp_path):
    settings, scale_name, block = FP8_FORMATS[form]
    model = random_model(hidden_size=192, intermediate_size=320)
    tensors, generator = stored_tensors(model, "f32"), torch.manual_seed(0)
    for name, weight in [(name, weight) for name, weight in tensors.items() if name.endswith("_proj.weight")]:
        rows, columns = (
            torch.arange(size) // each for size, each in zip(weight.shape, block or weight.shape, strict=True)
        )
        scales = (1 + torch.rand(rows[-1] + 1, columns[-1] + 1, generator=generator)) / 512
        codes = (weight / scales[rows][:, columns]).clamp(-448, 448).to(E4M3)
        weight.copy_(codes.float() * scales[rows][:, columns])
        tensors |= {name: codes, name.replace("weight", scale_name): scales if block else scales[0, 0]}
        if form == "modelopt":
            tensors[name.replace("weight", "input_scale")] = torch.tensor(0.1)
    saved = write_folder(tmp_path, model, tensors)
    edit_config(tmp_path, quantization_config=settings)
    ours, ids = compiled(saved, target), saved.prompt(30)
    np.testing.assert_allclose(ours.logits(ids), saved.logits(ids), rtol=0, atol=1e-4)
    assert ours.inspect()["weight_bytes"] < 1.5 * (tmp_path / "model.safetensors").stat().st_size


def test_compare_names_the_first_layer_that_goes_wrong(braze_program, tmp_path):
    def compare(*flags):
        command = [braze_program, "compare", saved.folder, tmp_path / "model.braze", "--json", *flags]
        result = subprocess.run(command, capture_output=True, check=False)
        return result.returncode, json.loads(result.stdout)

    saved = save_float(tmp_path / "checkpoint", num_hidden_layers=3)
    compiled(saved).save(tmp_path / "model.braze")
    status, report = compare()
    assert (status, report["agrees"], len(report["layers"])) == (0, True, 3) and report["kl_divergence"] < 1e-8
    name = "model.layers.1.mlp.down_proj.weight"
    edit_tensors(saved.folder, {name: -saved.reference.state_dict()[name]})
    status, report = compare("--ids", "1,2,3,4")
    assert (status, report["fault"], report["tokens"]) == (1, {"kind": "departure", "node": "model.layers.1"}, 4)
