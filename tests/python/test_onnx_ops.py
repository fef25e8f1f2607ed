"""The ops that ONNX's own tests lack or cover thinly, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import braze
from onnx_models import check, floats, integers, one_op, parse, saved


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def f32(value):
    return np.array(value, np.float32)


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def i8(*shape):
    # Without VNNI, ONNX Runtime saturates the products of larger weights.
    return integers(-64, 64, *shape, dtype=np.int8)


X, ROW = floats(2, 5, 16), floats(16)
MASK = (np.arange(5) < [[5], [3]]).astype(np.int32)
PACKED = floats(16, 48) / 4, floats(48)
HEADS = {"num_heads": 4}
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
ANGLES = np.cos(floats(16, 8)), np.sin(floats(16, 8))
QKV = floats(2, 5, 64), floats(2, 5, 32), floats(2, 5, 32)[::-1].copy()
ZERO = np.array(100, np.uint8)
TABLES = floats(30, 16), floats(8, 16), floats(2, 16)
# Some are empty or lie outside the image.
REGIONS = np.sort(floats(30, 2, 2) * 12 + 8, axis=1).round().reshape(30, 4)

CASES = [
    (".Attention", [X, *PACKED, MASK], 1, HEADS),
    (".Attention", [X, *PACKED, i32(5, 2), None, floats(1, 4, 5, 5)], 1, HEADS),
    (".Attention", [X, *PACKED, None, floats(2, 2, 4, 3, 4)], 2, {**HEADS, "unidirectional": 1}),
    (".Attention", [X, *PACKED], 1, {**HEADS, "qkv_hidden_sizes": [12, 12, 24], "scale": 0.3}),
    (
        ".QAttention",
        [u8(2, 5, 16), i8(16, 48), PACKED[1], f32(0.01), f32(0.01), MASK, ZERO],
        1,
        HEADS,
    ),
    (".MultiHeadAttention", [X, floats(2, 7, 16), floats(2, 7, 16) ** 2, PACKED[1]], 1, HEADS),
    (".MultiHeadAttention", [X, X * 2, -X, None, MASK], 1, {**HEADS, "unidirectional": 1}),
    (".MultiHeadAttention", [X, X, -X, None, None, None, *[floats(2, 4, 3, 4)] * 2], 3, HEADS),
    (".MultiHeadAttention", [X, floats(2, 4, 7, 4), floats(2, 4, 7, 4) ** 2], 1, HEADS),
    (".GroupQueryAttention", [*QKV, None, None, i32(4, 4), np.array(5, np.int32)], 3, GROUPED),
    (
        ".GroupQueryAttention",
        [*QKV, None, None, i32(4, 4), np.array(5, np.int32), *ANGLES],
        3,
        {**GROUPED, "do_rotary": 1, "local_window_size": 2, "softcap": 3.0},
    ),
    (
        ".GroupQueryAttention",
        [
            floats(2, 1, 128),
            None,
            None,
            *[floats(2, 2, 6, 16)] * 2,
            i32(6, 4),
            np.array(7, np.int32),
            *ANGLES,
        ],
        3,
        {**GROUPED, "do_rotary": 1, "rotary_interleaved": 1},
    ),
    (".RotaryEmbedding", [QKV[0], integers(0, 16, 2, 5), *ANGLES], 1, {}),
    (".RotaryEmbedding", [floats(2, 3, 5, 16), i64(4), *ANGLES], 1, {"interleaved": 1}),
    (".SkipLayerNormalization", [X, X**2, ROW, -ROW, ROW / 2], ["y", "", "", "sum"], {}),
    (
        ".SkipSimplifiedLayerNormalization",
        [X, X[:1] ** 2, ROW],
        ["y", "", "", "sum"],
        {"epsilon": 1e-3},
    ),
    ("SimplifiedLayerNormalization", [X, ROW], 1, {}),
    (
        ".EmbedLayerNormalization",
        [integers(0, 30, 2, 5, dtype=np.int32), 1 - MASK, *TABLES, ROW, -ROW, MASK],
        3,
        {},
    ),
    (".BiasGelu", [X, ROW], 1, {}),
    (".FastGelu", [X, ROW], 1, {}),
    (".QuickGelu", [X], 1, {"alpha": 1.0}),
    (".FusedMatMul", [X, X**2], 1, {"transB": 1, "alpha": 0.5}),
    (".FusedMatMul", [floats(5, 2, 16), floats(2, 16, 3)], 1, {"transBatchA": 1, "transBatchB": 0}),
    (".FusedGemm", [X[0], *PACKED], 1, {"activation": "LeakyRelu", "activation_alpha": 0.3}),
    (
        ".FusedConv",
        [floats(1, 3, 8, 8), floats(4, 3, 3, 3), floats(4)],
        1,
        {"activation": "Clip", "activation_params": [0.0, 1.0]},
    ),
    (".DynamicQuantizeMatMul", [X, i8(16, 8), floats(8), None, floats(8)], 1, {}),
    (".MatMulIntegerToFloat", [u8(2, 5, 16), u8(16, 8), f32(0.1), floats(8), ZERO, u8(8)], 1, {}),
    (
        ".QGemm",
        [u8(5, 16), f32(0.1), ZERO, i8(8, 16), floats(8), np.zeros(8, np.int8), i32(*range(8))],
        1,
        {"transB": 1},
    ),
    (
        ".QLinearAdd",
        [u8(5, 16), f32(0.125), ZERO, u8(16), f32(0.25), ZERO, f32(0.375), ZERO],
        1,
        {},
    ),
    (".QLinearGlobalAveragePool", [u8(2, 4, 3, 3), f32(0.5), ZERO, f32(0.5), ZERO], 1, {}),
    (
        ".MatMulNBits",
        [floats(3, 64), u8(20, 2, 16), floats(20, 2)],
        1,
        {"K": 64, "N": 20, "block_size": 32},
    ),
    (
        ".MatMulNBits",
        [floats(2, 9, 96), u8(20, 3, 16), floats(60), u8(20, 2), None, floats(20)],
        1,
        {"K": 96, "N": 20, "block_size": 32},
    ),
    (
        ".MatMulNBits",
        [floats(3, 40), u8(4, 3, 8), floats(4, 3), floats(4, 3) + 8],
        1,
        {"K": 40, "N": 4, "block_size": 16},
    ),
    (
        ".MatMulNBits",
        [floats(3, 64), u8(16, 1, 64), floats(16, 1)],
        1,
        {"K": 64, "N": 16, "block_size": 64, "bits": 8},
    ),
    (
        ".GatherBlockQuantized",
        [u8(10, 32), integers(-10, 10, 2, 3), floats(10, 2), u8(10, 1)],
        1,
        {"block_size": 32},
    ),
    ("MatMulInteger", [u8(2, 5, 16), u8(16, 8), ZERO, u8(8)], 1, {}),
    ("ConvInteger", [u8(1, 32, 6, 6), u8(16, 32, 3, 3), ZERO, ZERO], 1, {"pads": [1, 1, 1, 1]}),
    (
        "ConvInteger",
        [u8(1, 4, 6, 6), u8(4, 1, 3, 3), ZERO, ZERO],
        1,
        {"group": 4, "pads": [1, 0, 1, 2]},
    ),
    (
        "Conv",
        [floats(2, 4, 9), floats(6, 2, 3), floats(6)],
        1,
        {"group": 2, "pads": [2, 0], "dilations": [2]},
    ),
    (
        "Conv",
        [floats(1, 3, 9, 8), floats(4, 3, 3, 3)],
        1,
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    ),
    (
        "ConvTranspose",
        [floats(1, 4, 7), floats(4, 3, 4), floats(3)],
        1,
        {"strides": [2], "pads": [1, 2]},
    ),
    ("ConvTranspose", [floats(2, 5, 40), floats(5, 3, 16)], 1, {"strides": [8], "pads": [4, 4]}),
    (
        "ConvTranspose",
        [floats(2, 5, 7, 9), floats(5, 20, 4, 3)],
        1,
        {"strides": [2, 3], "pads": [1, 0, 1, 0], "output_padding": [1, 0]},
    ),
    (
        "AveragePool",
        [floats(1, 2, 8, 8)],
        1,
        {
            "kernel_shape": [3, 3],
            "strides": [2, 2],
            "pads": [1] * 4,
            "ceil_mode": 1,
            "count_include_pad": 1,
        },
    ),
    ("Resize", [floats(1, 2, 5, 7), None, f32([1, 1, 2, 3])], 1, {}),
    (
        "Resize",
        [floats(1, 2, 5, 7), None, None, i64(1, 2, 9, 4)],
        1,
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ),
    ("Einsum", [floats(2, 3, 4), floats(2, 5, 4), floats(5, 6)], 1, {"equation": "...ik,...jk,jl"}),
    ("Pad", [floats(2, 5), i64(0, 3, 1, -1)], 1, {"mode": "edge"}),
    ("Slice", [floats(6, 5), i64(-1, 9), i64(-(2**63), 1), i64(0, 1), i64(-2, -1)], 1, {}),
    (
        "LSTM",
        [floats(6, 3, 4), floats(2, 20, 4), floats(2, 20, 5), floats(2, 40), i32(6, 2, 4)],
        3,
        {"direction": "bidirectional", "hidden_size": 5},
    ),
    (
        "GRU",
        [floats(6, 3, 4), floats(1, 15, 4), floats(1, 15, 5), floats(1, 30)],
        2,
        {"direction": "reverse", "hidden_size": 5, "linear_before_reset": 1},
    ),
    (
        "NonMaxSuppression",
        [floats(2, 40, 4), floats(2, 3, 40), i64(9), f32([0.2]), f32([0.5])],
        1,
        {},
    ),
    *(
        (
            "RoiAlign",
            [floats(2, 20, 7, 9), REGIONS, integers(0, 2, 30)],
            1,
            {
                "output_height": 2,
                "output_width": 3,
                "spatial_scale": 0.5,
                "sampling_ratio": ratio,
                "mode": mode,
                "coordinate_transformation_mode": transform,
            },
        )
        for ratio in (0, 2)
        for mode in ("avg", "max")
        for transform in ("half_pixel", "output_half_pixel")
    ),
    ("DeformConv", [floats(2, 5, 6, 7), floats(4, 5, 3, 2), floats(2, 12, 4, 6) * 2], 1, {}),
    (
        "DeformConv",
        [
            floats(2, 12, 7, 6),
            floats(4, 6, 2, 3),
            floats(2, 36, 4, 4),
            floats(4),
            floats(2, 18, 4, 4),
        ],
        1,
        {
            "group": 2,
            "offset_group": 3,
            "strides": [2, 1],
            "dilations": [1, 2],
            "pads": [1, 0, 1, 2],
        },
    ),
    (
        "MaxUnpool",
        [floats(2, 3, 4), integers(0, 42, 2, 3, 4)],
        1,
        {"kernel_shape": [3], "strides": [2], "pads": [1, 1]},
    ),
    (
        "MaxUnpool",
        [floats(1, 2, 4), integers(0, 18, 1, 2, 4), i64(1, 2, 9)],
        1,
        {"kernel_shape": [2], "strides": [2]},
    ),
    ("Unique", [integers(-9, 9, 5, 7)], 4, {}),
    ("Unique", [floats(40).round()], 4, {"sorted": 0, "axis": -1}),
    ("Unique", [i64(3, 3)], 4, {"sorted": 0}),
]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attributes"), CASES, ids=[c[0] for c in CASES]
)
@pytest.mark.parametrize("has_weights", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_op(op, inputs, outputs, attributes, has_weights, tmp_path):
    constants = range(1, len(inputs)) if has_weights else ()
    model, args = one_op(op, inputs, outputs, constants, **attributes)
    check(model, tmp_path, args)


def test_suppression_with_ties_nans_and_nothing_to_keep(tmp_path):
    boxes, scores = floats(2, 40, 4), floats(2, 3, 40).round()
    with_nans = np.where(floats(120).reshape(3, 40) > 1, np.nan, scores)
    calls = [
        [boxes, each, i64(most), f32([0.2]), f32([least])]
        for each, most, least in [
            (scores, 2**40, -9),
            (with_nans, 3, 0.5),
            (scores * np.nan, 3, 0),
            (scores, 0, 0),
            (scores, 3, 9),
        ]
    ]
    check(one_op("NonMaxSuppression", calls[0])[0], tmp_path, *calls)


def test_weights_of_4_bits_in_blocks(tmp_path):
    codes = onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [64, 5], integers(-8, 8, 320))
    text = """g (float[n, 64] x) => (y) {
        weights = DequantizeLinear <axis = 0, block_size = 32> (w, scales)
        y = MatMul(x, weights)
    }"""
    check(parse(text, w=codes, scales=floats(2, 5)), tmp_path, [floats(3, 64)])


def test_the_nan_that_attention_hides_stays_hidden(tmp_path):
    text = """g (float[1,2,4,8] q, float[1,2,8,6] k, float[1,2,6,8] v, float[4,6] m) => (y) {
        scores = MatMul(q, k)
        masked = Add(scores, m)
        weights = Softmax(masked)
        bad = IsNaN(weights)
        kept = Where(bad, zero, weights)
        y = MatMul(kept, v)
    }"""
    q, k, v, mask = floats(1, 2, 4, 8), floats(1, 2, 8, 6), floats(1, 2, 6, 8), floats(4, 6)
    mask[1], q[0, 0, 2, 0], v[0, 1, 3, 3] = -np.inf, np.nan, np.nan
    check(parse(text, zero=f32(0)), tmp_path, [q, k, v, mask], dump_dir=tmp_path)
    assert " attention " in next(tmp_path.glob("*/1_graph.txt")).read_text()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Relu", [X], {"leak": 1}, 'it has the attribute "leak"'),
        ("Relu", [X, X], {}, "it has an input at position 1"),
        ("Unique", [X], {"axis": 1}, "it compares slices"),
        ("Unique", [f32([1, np.nan])], {}, "runtimes differ on a NaN"),
        ("RoiAlign", [X[None], f32([[0, 0, np.inf, 1]]), i64(0)], {}, "too many samples"),
        ("Pad", [X, i64(*[0] * 6)], {"mode": "mirror"}, 'its mode is "mirror"'),
        (".Attention", [X, *PACKED], {**HEADS, "do_rotary": 1}, "it has do_rotary set"),
    ],
)
def test_what_may_change_the_meaning_of_an_op_is_refused(op, inputs, attributes, reason, tmp_path):
    model, args = one_op(op, inputs, **attributes)
    with pytest.raises(braze.UnsupportedError, match=reason):
        braze.load(saved(model, tmp_path))(*args)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("ReduceSum", [X], {"keepdims": 2}, 'its attribute "keepdims" is 2'),
        ("Trilu", [f32(1)], {}, "a tensor of 0 axes has no axis -2"),
        ("Div", [i64(4, 6), f32([2, 3])], {}, "it divides an integer by a float"),
        ("MatMul", [X, floats(15, 3)], {}, "the sizes 16 and 15 should be equal"),
    ],
)
def test_a_malformed_node_is_named(op, inputs, attributes, reason, tmp_path):
    model, args = one_op(op, inputs, constants=[1], **attributes)
    with pytest.raises(ValueError, match=f'{op} "y0": {reason}'):
        braze.load(saved(model, tmp_path))(*args)
