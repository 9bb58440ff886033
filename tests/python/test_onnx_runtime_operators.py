"""ONNX Runtime's fused operators against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import braze
from onnx_sketch import Sketch, assert_same
from oracle import Oracle, relative_error, run_onnxruntime
from plans import attention_count

MS = {"domain": "com.microsoft"}
HEADS = {"num_heads": 4, **MS}
GROUPS = {"kv_num_heads": 2, **HEADS}


def halved(feed):
    """With a deviation of 2, softmax is so sharp that it hides most keys, and magnifies rounding."""
    return {name: value / 2 if value.dtype.kind == "f" else value for name, value in feed.items()}


def assert_fused_and_right(m, target, feeds):
    model = m.compile(target)
    assert attention_count(model) == sum(node.op_type.endswith("Attention") for node in m.graph.node)
    for feed in feeds:
        assert_same(model.run(feed), run_onnxruntime(m.model, feed))
    return model


def angles(pairs):
    turns = np.random.default_rng(pairs).uniform(0, 6, (32, pairs)).astype(np.float32)
    return np.cos(turns), np.sin(turns)


def test_gelus_and_norms(target):
    m = Sketch(opset=21)
    x, skip, shared = m.input("x", [2, "s", 8]), m.input("skip", [2, "s", 8]), m.input("shared", ["s", 8])
    gain, beta, bias = (m.input(name, [8]) for name in ("gain", "beta", "bias"))
    for op in ("FastGelu", "Gelu", "QuickGelu"):
        m.show(op, x, **MS)
    m.show("QuickGelu", x, alpha=1.0, **MS)
    m.show("FastGelu", x, bias, **MS)
    m.show("BiasGelu", x, bias, **MS)
    m.show("SimplifiedLayerNormalization", x, gain, epsilon=0.1, stash_type=1, results=2)
    m.show("SimplifiedLayerNormalization", x, shared, axis=1)
    m.show("SkipLayerNormalization", x, skip, gain, beta, bias, epsilon=0.1, results=4, **MS)
    m.show("SkipLayerNormalization", x, shared, gain, None, bias, **MS)
    m.show("SkipSimplifiedLayerNormalization", x, skip, gain, results=["y", "", "", "residual"], **MS)
    m.show("SkipSimplifiedLayerNormalization", x, skip, gain, bias, epsilon=0.1, results=4, **MS)
    m.assert_right(target, m.feed(s=5))


def test_rotary_embedding(target):
    m = Sketch(opset=21)
    x, flat = m.input("x", [2, 4, "s", 8]), m.input("flat", [2, "s", 32])
    ids, first = (m.step("Abs", m.input(*given, np.int64)) for given in [("ids", [2, "s"]), ("first", [1])])
    m.show("RotaryEmbedding", x, ids, *angles(4), **MS)
    m.show("RotaryEmbedding", x, first, *angles(2), rotary_embedding_dim=4, **HEADS)
    m.show("RotaryEmbedding", flat, first, *angles(4), interleaved=1, **MS)
    m.show("RotaryEmbedding", flat, ids, *angles(3), rotary_embedding_dim=6, interleaved=1, **HEADS)
    m.show("RotaryEmbedding", x, ids, *angles(4), rotary_embedding_dim=4, **HEADS)  # caches wider than it needs
    m.assert_right(target, m.feed(s=5), m.feed(s=1))


def test_fused_products(target):
    m = Sketch(opset=21)
    a, b, w = m.input("a", [3, 2, "s", 4]), m.input("b", [3, 2, "s", 4]), m.input("w", [4, 4])
    m.show("FusedMatMul", a, b, transB=1, alpha=0.25, **MS)
    m.show("FusedMatMul", a, b, transA=1, **MS)
    m.show("FusedMatMul", a, b, transB=1, transBatchA=1, transBatchB=1, **MS)
    m.show("FusedMatMul", a, w, transB=1, alpha=0.5, **MS)
    m.show("FusedGemm", w, w, m.input("bias", [4]), transB=1, activation="Tanh", **MS)
    m.show("FusedGemm", w, w, alpha=0.5, activation="LeakyRelu", activation_alpha=0.3, **MS)
    m.assert_right(target, halved(m.feed(s=5)))


def test_multi_head_attention(target):
    m = Sketch(opset=21)
    q, k, v = m.input("q", [2, "s", 32]), m.input("k", [2, "t", 32]), m.input("v", [2, "t", 64])
    cached, past = m.input("cached", [2, 4, "t", 8]), m.input("past", [2, 4, "p", 8])
    lengths, keys = m.input("lengths", [2], np.int32), m.input("keys", [2, "all"], np.int32)
    pairs, offsets = m.input("pairs", [2, "s", "t"], np.int32), m.input("offsets", [1, 4, "s", "t"])
    bias = m.input("bias", [96])
    m.show("MultiHeadAttention", q, k, v, m.input("wide_bias", [128]), lengths, scale=0.2, **HEADS)
    m.show("MultiHeadAttention", q, k, k, None, pairs, offsets, mask_filter_value=-2.0, **HEADS)
    m.show("MultiHeadAttention", q, cached, cached, bias, **HEADS)
    causal = {"unidirectional": 1, "mask_filter_value": -3.0, "results": 3}
    m.show("MultiHeadAttention", q, q, q, bias, keys, None, past, past, **causal, **HEADS)

    def feed(s, t, p):
        feed = halved(m.feed(s=s, t=t, p=p, all=p + s))
        return feed | {lengths: np.int32([t, 2])} | {name: np.int32(feed[name] > 0) for name in (keys, pairs)}

    assert_fused_and_right(m, target, [feed(5, 7, 0), feed(1, 3, 6), feed(4, 4, 3)])


def test_unidirectional_attention_needs_a_key_for_each_query_or_one_query():
    def build(queries, keys):
        m = Sketch(opset=21)
        q, k = m.input("q", [1, queries, 32]), m.input("k", [1, keys, 32])
        m.show("MultiHeadAttention", q, k, k, unidirectional=1, **HEADS)
        return m

    one, some = build(1, 5), build("s", "t")
    one.assert_right("cpu", halved(one.feed()))
    assert "unidirectional=1 with 5 new keys for 2 queries" in braze.check(build(2, 5).model)[0]
    with pytest.raises(braze.Error, match="'t' equal to 's'"):
        some.compile().run(some.feed(s=2, t=5))


def test_multi_head_attention_unpacks_its_inputs(target):
    """ONNX Runtime's CPU provider has no packed forms, so it gets the parts."""
    packed, apart = Sketch(opset=21), Sketch(opset=21)
    qkv, kv = packed.input("qkv", [2, 5, 4, 3, 8]), packed.input("kv", [2, 7, 4, 2, 8])
    packed.show("MultiHeadAttention", qkv, results=["self"], **HEADS)
    packed.show("MultiHeadAttention", packed.input("q", [2, 5, 32]), kv, results=["cross"], **HEADS)
    feed = halved(packed.feed())

    def parts(name):
        return [part.reshape(2, -1, 32) for part in np.moveaxis(feed[name], 3, 0)]

    apart.show("MultiHeadAttention", *parts(qkv), results=["self"], **HEADS)
    apart.show("MultiHeadAttention", feed["q"], *parts(kv), results=["cross"], **HEADS)
    assert_same(packed.compile(target).run(feed), run_onnxruntime(apart.model, {}))


def test_attention_with_its_projections(target):
    m, random = Sketch(opset=21), np.random.default_rng(0)
    x, past = m.input("x", [2, "s", 24]), m.input("past", [2, 2, 4, "p", 8])
    lengths, keys = m.input("lengths", [2], np.int32), m.input("keys", [2, "all"], np.int32)
    pairs, offsets = m.input("pairs", [2, "s", "s"], np.int32), m.input("offsets", [1, 4, "s", "s"])

    def linear(width):
        return random.standard_normal((24, width), np.float32) / 5, random.standard_normal(width, np.float32)

    m.show("Attention", x, *linear(96), **HEADS)
    m.show("Attention", x, *linear(128), lengths, qkv_hidden_sizes=[32, 32, 64], scale=0.2, **HEADS)
    m.show("Attention", x, *linear(96), pairs, None, offsets, mask_filter_value=-2.0, **HEADS)
    m.show("Attention", x, *linear(96), keys, past, unidirectional=1, results=2, **HEADS)

    def feed(s, p):
        feed = halved(m.feed(s=s, p=p, all=p + s))
        feed |= {lengths: np.int32([s, 1])} | {name: np.int32(feed[name] > 0) for name in (keys, pairs)}
        feed[keys][:, 0] = 1
        return feed

    assert_fused_and_right(m, target, [feed(5, 0), feed(1, 6), feed(4, 3)])


def test_embed_layer_normalization(target):
    m, random = Sketch(opset=21), np.random.default_rng(0)
    ids, segments, mask = (m.input(name, [2, "s"], np.int32) for name in ("ids", "segments", "mask"))
    places = m.input("places", [1, "s"], np.int32)
    words, positions, kinds = (random.standard_normal((rows, 8), np.float32) for rows in (20, 6, 2))
    norm = m.input("gain", [8]), m.input("beta", [8])
    m.show("EmbedLayerNormalization", ids, segments, words, positions, kinds, *norm, mask, results=2, **MS)
    m.show(
        "EmbedLayerNormalization", ids, None, words, positions, None, *norm, None, places, epsilon=0.1, results=3, **MS
    )

    def feed(s):
        ends = {ids: 20, segments: 2, mask: 3}
        drawn = {name: random.integers(0, end, (2, s), np.int32) for name, end in ends.items()}
        return m.feed(s=s) | drawn | {places: random.integers(0, 6, (1, s), np.int32)}

    m.assert_right(target, feed(6), feed(1))
    with pytest.raises(braze.Error, match="embeddings for 6 positions"):
        m.compile(target).run(feed(7))


def decoder(dtype=np.float32):
    """The inputs of GroupQueryAttention, with its lengths taken from a mask as ONNX Runtime's model builder has it."""
    m = Sketch(opset=21)
    projections = [m.input(name, ["b", "s", width], dtype) for name, width in zip("qkv", (64, 32, 32), strict=True)]
    pasts = [m.input(name, ["b", 2, "p", 16], dtype) for name in ("past_key", "past_value")]
    mask = m.input("mask", ["b", "t"], np.int64)
    last = m.step("Sub", m.step("ReduceSum", mask, [1], keepdims=0), 1)
    total = m.step("Gather", m.step("Shape", mask), 1)
    return m, projections, pasts, [m.step("Cast", count, to=6) for count in (last, total)]


def decoder_feed(m, tokens, past, counts):
    total = max(counts)
    mask = np.int64(np.arange(total) < np.array(counts)[:, None])
    return halved(m.feed(b=len(counts), s=tokens, p=past, t=total)) | {"mask": mask}


def test_group_query_attention(target):
    m, (q, k, v), pasts, lengths = decoder()
    ids, bias = m.step("Abs", m.input("ids", ["b", "s"], np.int64)), m.input("bias", ["b", 1, "s", "t"])
    packed = m.step("Concat", q, k, v, axis=2)

    def show(*operands, **attributes):
        m.show("GroupQueryAttention", *operands, results=3, **attributes, **GROUPS)

    show(q, k, v, *pasts, *lengths, causal=0, scale=0.2)
    show(packed, None, None, *pasts, *lengths, *angles(8), do_rotary=1, local_window_size=3)
    show(q, k, v, *pasts, *lengths, *angles(8), ids, bias, do_rotary=1, rotary_interleaved=1, softcap=1.5)
    feeds = [
        decoder_feed(m, 6, 0, [6, 6]),  # a prompt
        decoder_feed(m, 1, 6, [7, 4]),  # a step, after prompts of two lengths
        decoder_feed(m, 4, 5, [9]),  # a second prompt
        decoder_feed(m, 1, 12, [5, 8]),  # in a buffer of a fixed size
        decoder_feed(m, 3, 12, [3]),
    ]
    model = assert_fused_and_right(m, target, feeds)
    with pytest.raises(braze.Error, match="GroupQueryAttention"):
        model.run(decoder_feed(m, 1, 3, [7, 4]))  # the past has fewer tokens than the mask counts


def test_group_query_attention_on_a_padded_prompt_with_no_past(target):
    m, projections, _, lengths = decoder()
    operands = *projections, None, None, *lengths, *angles(8)
    y, _, _ = m.show("GroupQueryAttention", *operands, do_rotary=1, results=3, **GROUPS)
    feed = decoder_feed(m, 6, 0, [6, 2])
    got, want = m.compile(target).run(feed), run_onnxruntime(m.model, feed)
    for outputs in (got, want):
        outputs[y] = outputs[y][feed["mask"] == 1]
    assert_same(got, want)


def test_group_query_attention_in_f16(target):
    def build(dtype):
        m, projections, pasts, lengths = decoder(dtype)
        tables = [table.astype(np.float16).astype(dtype) for table in angles(8)]
        m.show("GroupQueryAttention", *projections, *pasts, *lengths, *tables, do_rotary=1, results=3, **GROUPS)
        return m

    m = build(np.float16)
    model, feed = m.compile(target), decoder_feed(m, 4, 5, [9])
    assert attention_count(model) == 1
    got = model.run(feed)
    wide = {name: value if name == "mask" else np.float32(value) for name, value in feed.items()}
    for name, want in run_onnxruntime(build(np.float32).model, wide).items():
        assert got[name].dtype == np.float16
        assert relative_error(got[name], want) < 2e-3, name


def test_an_index_that_onnxruntime_refuses_is_an_error(target):
    m = Sketch(opset=24)
    x, flat, table, gain = m.input("x", [1, 2, 3, 16]), m.input("flat", [1, 3, 32]), angles(4)[0], np.ones(4, "f")
    good = {name: np.int32([[0, 1, 1]]) for name in ("words", "segments", "places")}
    good |= {name: np.int64([[0, 1, 2]]) for name in ("standard", "fused", "grouped")}
    good |= {"first": np.int64([0]), "keys": np.int64([2]), "last": np.int32([2])}
    for name, value in good.items():
        m.input(name, value.shape, value.dtype)
    m.show("EmbedLayerNormalization", "words", "segments", *[table] * 3, gain, gain, None, "places", results=2, **MS)
    m.show("RotaryEmbedding", x, *angles(8), "standard")
    m.show("RotaryEmbedding", x, "fused", *angles(8), **MS)
    m.show("RotaryEmbedding", x, "first", *angles(8), **MS)
    m.show("Attention", x, x, x, None, None, None, "keys")
    operands = flat, flat, flat, None, None, "last", np.int32(3), *angles(8), "grouped"
    m.show("GroupQueryAttention", *operands, do_rotary=1, num_heads=2, kv_num_heads=2, results=3, **MS)

    model, oracle, feed = m.compile(target), Oracle(m.model), halved(m.feed()) | good
    for name, wrong in itertools.product(good, (-1, 32)):
        bad = feed | {name: np.full_like(good[name], wrong)}
        with pytest.raises(Exception, match="range"):
            oracle(bad)
        with pytest.raises(braze.Error, match="range"):
            model.run(bad)
    assert_same(model.run(feed), oracle(feed))


def test_gather_block_quantized(target):
    m, random = Sketch(opset=21), np.random.default_rng(0)
    ids = m.input("ids", [2, "s"], np.int64)

    def show(codes, groups, zeros, **attributes):
        for given in ([], [zeros]):
            scales = random.standard_normal(groups, np.float32)
            m.show("GatherBlockQuantized", codes, ids, scales, *given, block_size=16, **attributes, **MS)

    def integers(low, high, shape, dtype=np.uint8):
        return random.integers(low, high, shape).astype(dtype)

    for bits in (2, 4, 8):  # three groups, so a row of zero points ends within a byte
        show(integers(0, 256, (10, 6 * bits)), (10, 3), integers(0, 256, (10, -(-3 * bits // 8))), bits=bits)
    show(integers(-8, 8, (10, 37), ml_dtypes.int4), (10, 3), integers(-8, 8, (10, 3), ml_dtypes.int4))
    codes, zeros = (integers(0, 16, (3, rows, 11), ml_dtypes.uint4) for rows in (20, 2))
    show(codes, (3, 2, 11), zeros, gather_axis=-1)
    show(codes, (3, 2, 11), zeros, gather_axis=1)
    m.assert_right(target, m.feed(s=7))


def test_a_gathered_table_stays_packed():
    m = Sketch(opset=21)
    codes, scales = np.full((4096, 128), 0x9A, np.uint8), np.ones((4096, 2), np.float32)
    y = m.show("GatherBlockQuantized", codes, m.input("ids", [3], np.int64), scales, **MS)
    model = m.compile()
    assert model.inspect()["weight_bytes"] < 1.01 * (codes.nbytes + scales.nbytes)
    assert model.inspect()["buckets"][0]["arena_bytes"] < codes.nbytes / 10
    assert model.run({"ids": np.array([0, 4095, -1])})[y].tolist() == [[2, 1] * 128] * 3


def test_what_is_unsupported_is_refused_by_name():
    m, (q, k, v), pasts, (last, total) = decoder()
    grouped = q, k, v, *pasts, last, total
    m.show("GroupQueryAttention", *grouped, *[None] * 4, np.ones(4, np.float32), **GROUPS)
    m.show("GroupQueryAttention", *grouped[:-1], m.input("total", [], np.int32), **GROUPS)
    for attribute in ({"smooth_softmax": 1}, {"qk_output": 1}, {"sliding_window_cache": 1}, {"k_quant_type": "X"}):
        m.show("GroupQueryAttention", *grouped, **attribute, **GROUPS)
    m.show("MultiHeadAttention", q, q, q, *[None] * 5, total, **HEADS)
    m.show("MultiHeadAttention", q, q, q, results=4, **HEADS)
    m.show("RotaryEmbedding", q, [0], *angles(8), is_packed_batching=1, **MS)
    m.show("RotaryEmbedding", q, [0], *angles(8), scale=2.0, **MS)
    projected = q, np.ones((64, 96), np.float32), None
    m.show("Attention", *projected, do_rotary=1, **HEADS)
    m.show("Attention", *projected, m.step("Concat", last, last, axis=0), **HEADS)
    causes = ["'head_sink'", "total_sequence_length", "smooth_softmax=1", "qk_output=1", "sliding_window_cache=1"]
    causes += ["k_quant_type='X'", "'past_sequence_length'", "'qk'", "is_packed_batching=1", "scale=2"]
    causes += ["do_rotary=1", "2 * batch offsets"]
    for cause, line in zip(causes, braze.check(m.model), strict=True):
        assert cause in line
