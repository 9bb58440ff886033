"""The families of language models against transformers: dense, with experts, hybrid and multimodal."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import braze
from checkpoints import Saved, edit_config, edit_tensors
from families import DECODERS, QWEN_VISION, TINY_VISION, config_of, randomize, save_decoder
from plans import plan_in

SOURCES = Path(__file__).resolve().parents[2] / "src/braze"
MIXTURES = [name for name, config in DECODERS.items() if any("experts" in key for key in config)]


def compiled(saved, target="cpu", **options):
    return braze.compile(saved.folder, target=target, tune="off", **options)


def assert_logits(model, saved, length=40):
    ids = saved.prompt(length)
    np.testing.assert_allclose(model.logits(ids), saved.logits(ids), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", DECODERS)
def test_logits_and_greedy_tokens_alone_and_batched(name, target, tmp_path):
    saved = save_decoder(tmp_path, name)
    model = compiled(saved, target)
    assert_logits(model, saved)
    prompts = [saved.prompt(length, seed=length) for length in (19, 1, 33)]
    want = [saved.greedy(prompt, 9) for prompt in prompts]
    assert model.generate(prompts, 9) == want
    assert model.generate(prompts[0], 9, cache_salt="another") == want[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODERS)
def test_int4_where_it_holds_the_weights(name, target, tmp_path):
    saved = save_decoder(tmp_path, name)
    model = compiled(saved, target, quantize="int4-g32", calibrate="none")
    assert model.inspect()["weight_bytes"] < 0.75 * (tmp_path / "model.safetensors").stat().st_size
    assert_logits(model, saved)
    prompts = [saved.prompt(length, seed=length) for length in (19, 1)]
    assert model.generate(prompts, 9) == [saved.greedy(prompt, 9) for prompt in prompts]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"quantize": "int4-g32", "calibrate": "none"}], ids=["dense", "int4"])
@pytest.mark.parametrize("name", DECODERS)
def test_bf16_errs_as_little_as_transformers_does(name, options, target, tmp_path):
    saved = save_decoder(tmp_path, name, torch.bfloat16)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    model, ids = compiled(saved, target, **options), saved.prompt(40)

    def error(logits):  # of the median row, since a near tie may give a token other experts
        return np.median(np.abs(logits - saved.logits(ids)).max(axis=1))

    allowed = 1.5 * error(theirs(torch.tensor([ids])).logits[0].detach().float().numpy())
    assert error(model.logits(ids)) < allowed
    session, rows = model.session(), []
    for each in ids:
        session.append([each])
        rows.append(session.logits())
    assert error(np.stack(rows)) < allowed
    prompts = [saved.prompt(length, seed=length) for length in (19, 1, 33)]
    for prompt, tokens in zip(prompts, model.generate(prompts, 9), strict=True):
        logits = saved.logits(prompt + tokens[:-1])[-9:]
        assert np.median(logits.max(axis=1) - logits[range(9), tokens]) < allowed


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_experts_read_alike_one_by_one_and_fused(name, tmp_path):
    saved = save_decoder(tmp_path / "apart", name)
    saved.reference.save_pretrained(tmp_path / "fused", save_original_format=False)
    names = [set(load_file(tmp_path / each / "model.safetensors")) for each in ("apart", "fused")]
    assert len(names[0]) > len(names[1])
    assert_logits(compiled(Saved(tmp_path / "fused", saved.reference)), saved)


def test_mxfp4_experts_stay_packed(target, tmp_path):
    saved = save_decoder(tmp_path, "gpt_oss")
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    generator, changes, floats = torch.Generator().manual_seed(0), {}, 0
    for name, tensor in saved.reference.state_dict().items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, depth, channels = tensor.shape
            codes = torch.randint(16, (experts, channels, depth // 32, 32), generator=generator, dtype=torch.uint8)
            exponents = torch.randint(120, 124, codes.shape[:3], generator=generator, dtype=torch.uint8)
            tensor.copy_((values[codes.long()] * 2.0 ** (exponents[..., None] - 127.0)).flatten(2).mT)
            changes |= {
                name: None,
                f"{name}_blocks": codes[..., ::2] | codes[..., 1::2] << 4,
                f"{name}_scales": exponents,
            }
            floats += 4 * tensor.numel()
    before = compiled(saved, target).inspect()["weight_bytes"]
    edit_tensors(tmp_path, changes)
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})
    model = compiled(saved, target)
    assert_logits(model, saved)
    assert before - model.inspect()["weight_bytes"] > 0.6 * floats


def test_a_step_has_as_many_launches_whatever_the_experts(target, tmp_path):
    def launches(experts):
        report = compiled(save_decoder(tmp_path / str(experts), "mixtral", num_local_experts=experts), target).inspect()
        return [len(bucket["launches"]) for bucket in report["buckets"]]

    assert launches(5) == launches(23)


@pytest.mark.usefixtures("cuda_build")
@pytest.mark.parametrize(("name", "counts"), [("qwen3_moe", (7, 8)), ("gemma3_text", (5, 7))])
def test_a_decode_layers_norms_and_gathers_run_inside_its_matmuls_and_attention(name, counts, tmp_path):
    """The counts are of a layer, and from the last attention on."""
    sizes = {"hidden_size": 384, "head_dim": 64, "intermediate_size": 256, "num_hidden_layers": 4}
    kinds = {"moe_intermediate_size": 128, "mlp_only_layers": [], "norm_topk_prob": True}
    kinds = kinds if name == "qwen3_moe" else {"layer_types": ["sliding_attention", "full_attention"] * 2}
    saved = save_decoder(tmp_path, name, torch.bfloat16, **sizes, **kinds)
    names = [launch["name"] for launch in compiled(saved, "sm_90").inspect()["buckets"][0]["launches"]]
    _, second, third, last = (i for i, each in enumerate(names) if each == "attention")
    assert (third - second, len(names) - last) == counts, names


@pytest.mark.usefixtures("cuda_build")
def test_the_experts_second_gemv_finds_its_groups_before_it_waits(tmp_path):
    compiled(save_decoder(tmp_path, "gpt_oss", torch.bfloat16), "sm_90").save(tmp_path / "model.braze")
    plan, _ = plan_in((tmp_path / "model.braze").read_bytes())
    steps = plan["entry_points"][0]["buckets"][0]["launches"]
    route = next(i for i, each in enumerate(steps) if each["name"] == "route")
    first, second = (each["call"][1] for each in steps[route + 1 : route + 3])
    assert first["signals_late"] and not second["signals_late"]
    assert not set(first["early_reads"]) & set(steps[route]["writes"])
    assert set(second["early_reads"]) & set(steps[route]["writes"])


@pytest.mark.parametrize(
    ("kind", "text", "vision"),
    [
        ("gemma3", "gemma3_text", TINY_VISION),
        ("gemma4", "gemma4_text", TINY_VISION | {"num_key_value_heads": 2, "head_dim": 8}),
        ("gemma4_unified", "gemma4_unified_text", None),
        ("mistral3", "ministral3", TINY_VISION | {"model_type": "pixtral", "head_dim": 8}),
        ("qwen3_5", "qwen3_5_text", QWEN_VISION),
        ("qwen3_5_moe", "qwen3_5_moe_text", QWEN_VISION),
    ],
)
def test_a_multimodal_checkpoint_gives_its_text_model(kind, text, vision, tmp_path, caplog):
    config = transformers.AutoConfig.for_model(
        kind, text_config=config_of(text, pad_token_id=0).to_dict(), vision_config=vision
    )
    whole = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager", dtype=torch.float32
    )
    randomize(whole).save_pretrained(tmp_path)
    ids = [*range(211, 0, -7)][1:]
    want = whole(torch.tensor([ids])).logits[0].detach()
    np.testing.assert_allclose(braze.compile(tmp_path, "cpu", tune="off").logits(ids), want, rtol=0, atol=1e-4)
    assert "only its text model is compiled" in caplog.text


@pytest.fixture(scope="module")
def hybrid(target, tmp_path_factory):
    """Its state is large enough to make pages longer, as every published one's is."""
    saved = save_decoder(tmp_path_factory.mktemp("hybrid"), "qwen3_5_text", linear_value_head_dim=32)
    compiled(saved, target).save(path := saved.folder / "model.braze")
    return saved, path


def page_tokens(path):
    (model := braze.load(path)).generate([1], 1)
    return model.generation_counters["page_tokens"]


def test_a_recurrent_state_is_right_after_a_cached_prefix_or_a_truncation(hybrid):
    saved, path = hybrid
    model, page = braze.load(path), page_tokens(path)
    assert page == 128
    prompt = saved.prompt(2 * page + 9)
    model.generate(prompt, 1)
    other = [*prompt[: page + 5], 1, 2, 3]
    assert model.generate(other, 6) == saved.greedy(other, 6)
    assert model.generation_counters["prompt_tokens_cached"] == page

    session = model.session()
    session.append(prompt)
    session.logits()
    for length in (2 * page + 3, 2 * page, page - 1, 1):
        session.truncate(length)
        session.append([7])
        np.testing.assert_allclose(session.logits(), saved.logits([*prompt[:length], 7])[-1], rtol=0, atol=1e-4)


def test_a_recurrent_state_is_right_after_a_preemption(hybrid):
    saved, path = hybrid
    page = page_tokens(path)
    model = braze.load(path, kv_cache_tokens=3 * page)
    prompts, sessions = [saved.prompt(page + 3, seed) for seed in range(2)], [model.session() for _ in range(2)]
    for session, prompt in zip(sessions, prompts, strict=True):
        session.append(prompt)
    assert [session.generate(5) for session in sessions] == [saved.greedy(prompt, 5) for prompt in prompts]
    assert model.generation_counters["preemptions"] > 0


def test_a_recurrent_state_is_right_after_a_wrong_draft(hybrid, target, tmp_path):
    saved, path = hybrid
    model, prompt = (
        braze.load(path, draft=compiled(save_decoder(tmp_path, "olmo2"), target), draft_tokens=3),
        saved.prompt(page_tokens(path) - 5),
    )
    assert model.generate(prompt, 12) == saved.greedy(prompt, 12)
    assert model.generation_counters["tokens_drafted"] > model.generation_counters["tokens_accepted"]


@pytest.fixture(scope="module", params=["gemma3_text", "mistral"])
def windowed(request, target, tmp_path_factory):
    """Some layers have a window, or all do."""
    folder = tmp_path_factory.mktemp("windowed")
    saved = save_decoder(folder, request.param, sliding_window=45, max_position_embeddings=8192)
    compiled(saved, target).save(path := folder / "model.braze")
    return saved, path


def test_pages_behind_a_window_are_freed(windowed):
    saved, path = windowed
    model, prompt = braze.load(path, max_sequences=1, kv_cache_tokens=8192), saved.prompt(2500)
    session = model.session()
    session.append(prompt)
    new = session.generate(40)
    assert new == saved.logits(prompt + new)[len(prompt) - 1 : -1].argmax(-1).tolist()
    counters = model.generation_counters
    assert counters["window_tokens"] < len(prompt) < counters["kv_cache_tokens_held"]
    assert counters["window_tokens_held"] == 3 * counters["page_tokens"]


def test_a_window_is_right_after_a_cached_prefix_a_truncation_or_a_draft(windowed):
    saved, path = windowed
    model, prompt = braze.load(path, draft="lookup", draft_tokens=4), saved.prompt(100) * 3
    assert model.generate(prompt, 40) == saved.greedy(prompt, 40)
    other = [*prompt[:200], 1, 2, 3]
    assert model.generate(other, 6) == saved.greedy(other, 6)
    assert model.generation_counters["prompt_tokens_cached"] == 192

    session = model.session()
    session.append(prompt)
    for length in (299, 250, 100, 1):
        session.logits()
        session.truncate(length)
        session.append([7])
        np.testing.assert_allclose(session.logits(), saved.logits([*prompt[:length], 7])[-1], rtol=0, atol=1e-4)


def test_gemma_is_never_run_in_f16(tmp_path):
    saved = save_decoder(tmp_path, "gemma2", torch.float16)
    with pytest.raises(braze.Error, match="f16"):
        compiled(saved, precision="f16")
    edit_tensors(tmp_path, {"model.embed_tokens.weight": 2**15 * saved.reference.lm_head.weight.half()})
    assert np.isfinite(compiled(saved).logits(saved.prompt(9))).all()


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gemma3_text", {"rope_scaling": {"factor": 4}}, "rope_scaling"),
        ("gemma4_text", {"rope_scaling": {"full_attention": {"rope_type": "linear", "factor": 4}}}, "rope_scaling"),
        ("qwen3_5_text", {"output_gate_type": "sigmoid"}, "output_gate_type"),
        ("olmo2", {"hidden_act": "mish"}, "hidden_act"),
        ("qwen3_5_text", {"layer_types": ["mamba"] * 3}, "layer_types"),
        ("mixtral", {"num_local_experts": 4}, "experts|gate"),
    ],
)
def test_a_setting_that_changes_the_maths_is_refused_by_name(name, changes, named, tmp_path):
    saved = save_decoder(tmp_path, name)
    edit_config(tmp_path, **changes)
    with pytest.raises(braze.Error, match=named):
        compiled(saved)


def test_only_the_frontend_names_a_family():
    names = re.compile(
        r'"[^"\n]*(llama|mistral|mixtral|qwen|gemma|phi3|granite|olmo|smollm|gpt2|gpt_oss)[^"\n]*"', re.I
    )
    others = [path for path in SOURCES.rglob("*.*") if "frontends" not in path.parts]
    assert len(others) > 100
    assert [str(path) for path in others if names.search(path.read_text())] == []


@pytest.mark.slow
def test_gpt2_from_the_hub_gives_the_tokens_that_transformers_gives(target):
    name = "openai-community/gpt2"
    ids = transformers.AutoTokenizer.from_pretrained(name)("The history of the printing press", return_tensors="pt")
    want = transformers.AutoModelForCausalLM.from_pretrained(name).generate(**ids, max_new_tokens=64, do_sample=False)
    prompt = ids["input_ids"][0].tolist()
    assert braze.compile(name, target, tune="off").generate(prompt, 64) == want[0, len(prompt) :].tolist()
