"""Dynamic sizes, sizes that depend on data, branches and loops in ONNX files."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from onnx_models import assert_close, check, floats, integers, parse, reference, saved

ZERO, ONE = np.array(0), np.array(1)
LISTS = {f"l{n}": np.array([n]) for n in range(3)} | {"rest": np.array([-1])}
ARITHMETIC = """g (float[batch, length, 8] x) => (y) {
    shape = Shape(x)
    front = Slice(shape, l0, l2)
    heads = Concat <axis = 0> (front, l2, rest)
    split = Reshape(x, heads)
    length = Gather(shape, l1)
    rows = Slice(table, l0, length)
    y = Add(split, rows)
}"""


def test_shape_arithmetic_stays_symbolic(tmp_path):
    model = parse(ARITHMETIC, table=floats(20, 2, 4), **LISTS)
    assert check(model, tmp_path, *([floats(b, n, 8)] for b, n in [(2, 5), (3, 3), (4, 20)])) == 1
    assert check(model, tmp_path, *([floats(b, n, 8)] for b, n in [(3, 3), (1, 4), (2, 7)])) == 3
    with pytest.raises(
        ValueError, match=r'Add "y": \[2, 21, 2, 4\] and \[20, 2, 4\] do not broadcast'
    ):
        braze.load(tmp_path / "model.onnx")(floats(2, 21, 8))


def test_a_dynamic_size_may_broadcast_or_be_empty(tmp_path):
    model = parse("g (float[n, 3] a, float[n, 3] b) => (y) { y = Mul(a, b) }")
    sizes = [(4, 4), (1, 4), (4, 1), (0, 1), (5, 5)]
    check(model, tmp_path, *([floats(n, 3), floats(m, 3) + 1] for n, m in sizes))


def test_sizes_that_go_through_floats(tmp_path):
    text = """g (float[1, 1, h, w] x) => (y) { y = Resize <mode = "linear"> (x, , scales) }"""
    calls = [[floats(1, 1, n, n + 3)] for n in (4, 9, 14)]
    assert check(parse(text, scales=np.float32([1, 1, 0.5, 1.5])), tmp_path, *calls) == 1
    check(parse(text, scales=np.float32([1, 1, 0.7, 1.3])), tmp_path, *calls)


SELECTED = """g (float[n] x) => (y, total) {
    positive = Greater(x, zero)
    where = NonZero(positive)
    y = Gather(x, where)
    total = ReduceSum(y)
}"""


def test_a_size_that_depends_on_data_needs_no_graph_of_its_own(tmp_path):
    model = parse(SELECTED, zero=np.float32(0))
    calls = [[floats(n)] for n in range(10, 20)]
    assert check(model, tmp_path, *calls) == check(model, tmp_path, calls[0])
    check(model, tmp_path, calls[0], [-np.ones(10, np.float32)], calls[1])
    with pytest.raises(braze.UnsupportedError, match=r'NonZero "where": a size .* depends on data'):
        braze.export(tmp_path / "model.onnx", (), tmp_path / "model.braze")


def test_threads_share_a_model_whose_guards_keep_failing(tmp_path):
    path = saved(parse(SELECTED, zero=np.float32(0)), tmp_path)
    model, inputs = braze.load(path), [floats(n) - n % 2 * 9 for n in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(model, inputs), strict=True):
            assert_close(got, reference(path)(x))


def test_a_call_that_starts_again_keeps_its_random_numbers(tmp_path):
    text = SELECTED.replace("(y, total) {", "(y, noise) { noise = RandomNormalLike(x)")
    model = braze.load(saved(parse(text.replace("(x, ", "(noise, "), zero=np.float32(0)), tmp_path))
    for _ in range(20):
        kept, noise = model(floats(2))
        assert kept.ravel().tolist() == noise[noise > 0].tolist()


def test_an_input_gives_a_bound_or_an_axis(tmp_path):
    model = parse(
        "g (float[9, 7] x, int64[1] end, int64[1] axis) => (y) { y = Slice(x, l1, end, axis) }",
        **LISTS,
    )

    def calls(*pairs):
        return [[floats(9, 7), np.array([end]), np.array([axis])] for end, axis in pairs]

    assert check(model, tmp_path, *calls((3, 0), (5, 0), (8, 0))) == check(
        model, tmp_path, *calls((3, 0))
    )
    check(model, tmp_path, *calls((3, 0), (3, 1), (-2, -1), (0, 0), (2**63 - 1, 1), (-(2**63), 0)))


BRANCH = """g (float[n, 4] x) => (y) {
    total = ReduceSum <keepdims = 0> (x)
    flag = Greater(total, zero)
    y = If (flag) <
        then_branch = a () => (t) { t = MatMul(x, w) },
        else_branch = b () => (e) { e = OTHER }
    >
}"""


@pytest.mark.parametrize("other", ["Relu(x)", "Concat <axis = 1> (x, x)"])
def test_a_branch_on_data(other, tmp_path):
    model = parse(BRANCH.replace("OTHER", other), zero=np.float32(0), w=floats(4, 4))
    check(model, tmp_path, *([floats(n, 4) + shift] for n in (3, 6) for shift in (-2, 2)))


LOOP = """g (float[n] x, int64 most) => (last OUTER) {
    last OUTER = Loop(most, , x) <body = b (int64 i, bool going, float[] state)
            => (bool more, float[] next INNER) {
        step = Cast <to = 1> (i)
        grown = GROWTH
        next = Add(grown, step)
        peak = ReduceMax <keepdims = 0> (next)
        more = CONDITION
    }>
}"""


@pytest.mark.parametrize("growth", ["Add(state, x)", "Concat <axis = 0> (state, x)"])
@pytest.mark.parametrize("condition", ["Identity(going)", "Less(peak, limit)"])
@pytest.mark.parametrize("stacks", [False, True])
def test_a_loop(growth, condition, stacks, tmp_path):
    text = LOOP.replace("GROWTH", growth).replace("CONDITION", condition)
    text = text.replace("OUTER", ", peaks" * stacks).replace("INNER", ", float peak" * stacks)
    text = text.replace("Loop(most, , x)", "Loop(most, yes, x)")
    model = parse(text, limit=np.float32(12), yes=np.array(True))
    calls = [[floats(n), np.array(most)] for n, most in [(3, 2), (4, 9), (5, 1)]]
    check(model, tmp_path, *calls)


def test_a_long_loop_is_not_unrolled(tmp_path):
    text = LOOP.replace("GROWTH", "Max(state, x)").replace("CONDITION", "Identity(going)")
    model = parse(text.replace("OUTER", ", peaks").replace("INNER", ", float peak"))
    check(model, tmp_path, [floats(3), np.array(5000)], [floats(3), np.array(7)])


def test_sequences_and_functions(tmp_path):
    text = """g (float[3, n] x) => (y) {
        rows = SplitToSequence <keepdims = 0> (x)
        first = SequenceAt(rows, zero)
        bent = own.Bend <slope = 0.3> (first)
        longer = SequenceInsert(rows, bent, one)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (longer)
    }
    <domain: "own", opset_import: ["": 21]>
    Bend <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    check(parse(text, zero=ZERO, one=ONE), tmp_path, [floats(3, 5)])


def test_an_index_out_of_range_is_an_error(tmp_path):
    text = "g (int64[n] ids) => (y) { [lookup] y = Gather(table, ids) }"
    model = parse(text, table=floats(10, 4))
    check(model, tmp_path, [integers(-10, 10, 30)])
    with pytest.raises(IndexError, match='Gather "lookup": an index is out of range'):
        braze.load(tmp_path / "model.onnx")(np.array([3, 10]))


@pytest.mark.parametrize(
    "text", [SELECTED, BRANCH.replace("OTHER", "Relu(x)")], ids=["size", "branch"]
)
def test_on_an_emulated_gpu(text, tmp_path):
    model = parse(text, zero=np.float32(0), w=floats(4, 4))
    check(model, tmp_path, [floats(9) if text is SELECTED else floats(9, 4)], target="hip-emu")


def test_a_recurrent_layer_on_an_emulated_gpu(tmp_path):
    text = "g (float[n, 2, 4] x) => (y, h) { y, h = LSTM <hidden_size = 3> (x, w, r) }"
    model = parse(text, w=floats(1, 12, 4), r=floats(1, 12, 3))
    check(model, tmp_path, [floats(9, 2, 4)], target="hip-emu")
