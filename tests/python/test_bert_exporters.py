"""A small BERT in every exporter's spelling: the right results from one artifact, in few launches."""

import math
from functools import cache

import pytest

import braze
from bert_exports import (
    EXPORTERS,
    converted_to_f16,
    export,
    first_layers_of_minilm,
    make_feed,
    optimize_for_onnxruntime,
    optimized,
    saved_by_a_session,
    tiny_bert,
    worst_row_error,
)
from oracle import Oracle
from plans import attention_count

OPTIMUM, OPTIMIZED = "optimum", "optimized_by_onnxruntime"
each_exporter = pytest.mark.parametrize("exporter", [*EXPORTERS, OPTIMUM, OPTIMIZED], ids=str)
each_plan = pytest.mark.parametrize(
    ("arch", "precision"), [("cpu", "f32"), pytest.param("sm_90", "f32", marks=pytest.mark.slow), ("sm_90", "f16")]
)

TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 4e-2}  # bf16 has three bits fewer than f16
FEEDS = {
    "one token": make_feed(1, 1),
    "no padding": make_feed(1, 7),
    "a fully masked row": make_feed(4, 33, lengths=[33, 7, 0, 1]),
    "one past a tile": make_feed(3, 129, lengths=[129, 64, 100]),
    "the longest": make_feed(2, 512, lengths=[300, 512]),
    "many rows": make_feed(130, 40, lengths=[row % 41 for row in range(130)]),
}


# Pytest groups tests by `target`, so it enters this module several times, and would export anew each time.
@pytest.fixture(scope="session")
def source(tmp_path_factory):
    @cache
    def make(exporter, layers):
        path = tmp_path_factory.mktemp("bert") / "model.onnx"
        if exporter == OPTIMUM:
            return first_layers_of_minilm(layers, path)
        if exporter == OPTIMIZED:
            return optimize_for_onnxruntime(first_layers_of_minilm(layers, path))
        return export(tiny_bert(layers, exporter.attention), exporter, path)

    return make


@pytest.fixture(scope="session")
def expected(source):
    @cache
    def run(exporter):
        oracle = Oracle(source(exporter, 2))
        return {name: oracle(feed) for name, feed in FEEDS.items()}

    return run


@pytest.fixture(scope="session")
def plan(source, request):
    """What `inspect` says of an untuned artifact. No GPU is needed for any target."""

    @cache
    def inspect(exporter, layers, arch, precision):
        if arch != "cpu":
            request.getfixturevalue("cuda_build")
        return braze.compile(source(exporter, layers), target=arch, precision=precision, tune="off").inspect()

    return inspect


@each_exporter
@pytest.mark.parametrize("precision", TOLERANCES)
def test_one_artifact_matches_onnxruntime_at_every_shape(source, expected, exporter, precision, target):
    model = braze.compile(source(exporter, 2), target=target, precision=precision, tune="off")
    errors = {name: worst_row_error(model.run(FEEDS[name]), want) for name, want in expected(exporter).items()}
    assert all(error < TOLERANCES[precision] for error in errors.values()), errors


@pytest.mark.parametrize(
    ("rewrite", "precision"), [(saved_by_a_session, "f32"), (optimized, "f32"), (converted_to_f16, "f16")]
)
def test_what_onnxruntimes_tools_make_of_opset_14(source, rewrite, precision, target, tmp_path):
    path = tmp_path / "rewritten.onnx"
    rewrite(source(EXPORTERS[1], 1), path)
    model, feed = braze.compile(path, target=target, tune="off"), FEEDS["one past a tile"]
    assert attention_count(model) == 1
    assert worst_row_error(model.run(feed), Oracle(path)(feed)) < TOLERANCES[precision]


@each_exporter
def test_more_tokens_than_positions_is_an_error_that_names_the_limit(source, exporter, target):
    model = braze.compile(source(exporter, 2), target=target, precision="f32", tune="off")
    with pytest.raises(braze.Error, match=r"\b512\b"):
        model.run(make_feed(1, 513))


@each_exporter
@each_plan
def test_a_layer_takes_at_most_8_launches(plan, exporter, arch, precision):
    one, two = (plan(exporter, layers, arch, precision)["buckets"] for layers in (1, 2))
    assert two
    for longer in two:
        shorter = next(each for each in one if (each["max_rows"] or math.inf) >= (longer["max_rows"] or math.inf))
        names = [launch["name"] for launch in longer["launches"]]
        assert 0 < len(names) - len(shorter["launches"]) <= 8, names


def elements(report, buffer, tokens):
    """A buffer's size for one sequence. `inspect` spells sizes as Python does."""
    symbols = dict(zip(report["inputs"][0]["shape"], (1, tokens), strict=True))
    return math.prod(eval(str(extent), dict(symbols)) for extent in buffer["shape"])


@each_exporter
@each_plan
def test_no_buffer_is_tokens_by_tokens(plan, exporter, arch, precision):
    report = plan(exporter, 2, arch, precision)
    for bucket in report["buckets"]:
        growth = [(elements(report, b, 256), elements(report, b, 512), b) for b in bucket["buffers"]]
        assert [buffer for short, long, buffer in growth if long > 2 * short] == []
        assert any(long > short and buffer["space"] == "arena" for short, long, buffer in growth)


def test_the_arena_grows_linearly_with_the_tokens(source):
    def arena_bytes(tokens):
        model = braze.compile(source(EXPORTERS[0], 2), target="cpu", dims={"batch": 1, "sequence": tokens}, tune="off")
        return max(bucket["arena_bytes"] for bucket in model.inspect()["buckets"])

    short, long = arena_bytes(256), arena_bytes(512)
    assert short < long <= 2 * short


@pytest.mark.parametrize(
    ("arch", "precision"),
    [
        *((arch, precision) for arch in ("sm_80", "sm_86", "sm_89", "sm_90") for precision in ("f16", "bf16")),
        *(("sm_87", "f16"), ("sm_100", "bf16"), ("sm_120", "f16")),
    ],
)
def test_every_gpu_target_compiles_on_any_machine(plan, arch, precision):
    report = plan(EXPORTERS[0], 2, arch, precision)
    assert report["target"] == arch
    backends = {launch["backend"] for bucket in report["buckets"] for launch in bucket["launches"]}
    assert "native" in backends
    assert "cpu" not in backends
