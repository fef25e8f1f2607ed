"""Kinds of program that tensor compilers get wrong. 37 elements give a vector and a tail."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import braze
import eager

NAN, INF = float("nan"), float("inf")
pytestmark = [pytest.mark.also_on_cpu, pytest.mark.architectures("gfx942")]


@pytest.fixture
def check(place):
    return partial(eager.check, options=place.options(), device=place.device)


@pytest.fixture
def same(place):
    return partial(eager.assert_same, layouts=place.device == "cpu")


@pytest.fixture
def check_raises(place):
    return partial(eager.check_raises, options=place.options(), device=place.device)


@pytest.fixture
def compile_there(place):
    def compile_fn(fn, **options):
        return eager.on_device(braze.compile(fn, **place.options(**options)), place.device)

    return compile_fn


def cycle(values, dtype=torch.float32, length=37):
    return torch.tensor((values * length)[:length], dtype=dtype)


def test_arg_reductions_pick_the_first_nan(check):
    x = torch.randn(5, 37)
    x[0, 0] = x[1, 17] = x[1, 30] = x[3, 36] = NAN
    check(lambda x: (x.argmax(1), x.argmin(0), x.argmax(), *x.max(1), *x.cummin(1)), x)


def test_arg_reductions_count_in_logical_order_and_pick_the_first_tie(check):
    def fn(x, flags):
        x.neg_()
        return x.t().argmax(), x.permute(1, 0).argmin(), flags.max(0).indices, flags.min(1).indices

    check(fn, torch.randint(3, (7, 19)).float(), torch.rand(6, 37) < 0.5)


def test_neutral_constants_keep_nan_and_give_fresh_tensors(check):
    x = cycle([INF, NAN, -0.0, -3.0])
    check(lambda x: (x * 0, x - x, x * 1, x + 0, x / 1, 1 / (x + 0.0), x**1), x)


def test_large_arguments_do_not_overflow_inside_a_function(check):
    x = cycle([3e19, -4e30, 3e38, 1e-30, 0.5])
    check(lambda x: (x.asinh(), x.abs().acosh(), torch.hypot(x, x / 2), x.tanh(), F.softplus(x)), x)


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_raises_and_leaves_the_function_usable(check_raises, same, divide):
    numerators, divisors = torch.arange(-100_000, 100_000), torch.full((200_000,), 7)
    bad = divisors.clone()
    bad[150_001] = 0

    def fn(a, b):
        return divide(a, b)

    same(check_raises(fn, numerators, bad), fn, numerators, divisors)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_lowest_integer_over_minus_one_wraps(check, dtype):
    check(lambda a, b: a // b, cycle([torch.iinfo(dtype).min, 7], dtype), cycle([-1, -1, 2], dtype))


def test_float_floor_division_is_not_the_floor_of_the_quotient(check):
    check(lambda a, b: (a // b, a % b), torch.arange(-18.0, 19.0), cycle([0.1, -0.2, 0.3]))


def test_narrow_integers_wrap_before_they_widen(check):
    def fn(a, b):
        return (a * a).long(), (a + a).float(), (b - 100).int(), (-b).long(), (a << 3).short()

    check(fn, cycle([255, 128, 17], torch.uint8), cycle([-128, 127, -60], torch.int8))


def test_integer_matmuls_keep_their_dtype(check):
    a, b = torch.randint(-99, 99, (3, 2, 7)), torch.randint(-99, 99, (3, 7, 5))
    check(lambda a, b: (a @ b, a.short() @ b.short(), a.to(torch.int8) @ b.to(torch.int8)), a, b)


def test_masks_from_different_widths_combine(check):
    def fn(a, b, c):
        return torch.where((a > 0) ^ (b < 100), c > 0, (a == 3) | (c.half() < 1))

    check(fn, torch.arange(-18, 19), cycle([5, 250], torch.uint8), torch.randn(37).double())


def test_scans_of_constants_have_the_requested_dtype(check):
    def fn(x):
        ones = torch.ones_like(x, dtype=torch.bool)
        return ones.cumsum(1), ones.cumsum(0, dtype=torch.bfloat16), ones.cumprod(1, dtype=x.dtype)

    check(fn, torch.randn(4, 9))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_values_round_after_each_op(check, dtype):
    def fn(x, y):
        return x - x.to(dtype).float(), (y + 1000 - 1000) * 3 / 7

    check(fn, torch.randn(37), torch.randn(37).to(dtype), rtol=0, atol=0)


def test_a_copy_between_overlapping_slices_reads_the_old_values(check):
    def fn(a, b):
        a[3:] = a[:-3].clone()
        b.copy_(b.t().clone())
        return a.sum(0)

    check(fn, torch.randn(40, 37), torch.randn(50, 50))


def test_swapped_inputs_each_get_the_others_old_value(check):
    def fn(a, b):
        old = a.clone()
        a.copy_(b + 1)
        b.copy_(old * 2)

    check(fn, torch.randn(37), torch.randn(37))


def test_a_repeated_index_updates_once_unless_it_accumulates(check):
    def fn(table, other, rows):
        table[rows] += 1
        other.index_put_((rows,), other[rows] * 2, accumulate=True)

    check(fn, torch.randn(3, 37), torch.randn(3, 37), torch.tensor([1, 1, 2, 1]))


def test_an_in_place_op_keeps_strides_and_so_what_aliases(check):
    def fn(a, b, at):
        c = a * 2
        c.scatter_add_(0, at, a)
        b += 1
        b.contiguous().neg_()
        a.fill_(3)
        a.t().reshape(-1)[::2] = 5
        return c

    check(fn, torch.randn(7, 5).t(), torch.randn(4, 9)[:, :6], torch.randint(5, (5, 7)))


def test_a_write_through_unfold_keeps_what_lies_between_the_windows(compile_there, same):
    def fn(x):
        x.unfold(0, 2, 5).add_(1)
        return x * 2

    with pytest.warns(braze.FallbackWarning, match="unfold"):
        same(compile_there(fn, fallback=True), fn, torch.randn(37))


def test_a_kernel_with_many_loops_can_use_every_integer_type(check):
    def fn(x):
        return [x.to(t)[:, n:].amax(1) for n in range(6) for t in (torch.int8, torch.int16)]

    check(fn, torch.randint(100, (4, 40)))


def test_as_strided_reaches_storage_outside_its_operand(check):
    def fn(x):
        return torch.cat([x, -x], 1)[1:, :2].as_strided((3, 4), (5, 2)) + 1

    check(fn, torch.randn(4, 6))


def test_a_zero_tensor_without_storage_is_read_as_zeros(place):
    leaf = torch.randn(37, requires_grad=True, device=place.device)
    (zeros,) = torch.autograd.grad(leaf.sgn().sum(), leaf)
    assert zeros._is_zerotensor()
    compiled = braze.compile(lambda z, x: z.exp() + x, **place.options())
    torch.testing.assert_close(compiled(zeros, leaf.detach()), 1 + leaf.detach())


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((1 << 22,), 0),
        ((1 << 18, 20), 0),
        ((20, 1 << 18), 1),
        *(((rows, 1024), 0) for rows in (64, 1024, 2000, 4096)),
    ],
)
def test_long_sums_and_variances_do_not_drift(compile_there, shape, dim):
    x = 1000.1 + torch.rand(shape)
    mean, variance = compile_there(lambda x: (x.mean(dim), x.var(dim)))(x)
    torch.testing.assert_close(mean, x.double().mean(dim).float(), rtol=3e-7, atol=0)
    torch.testing.assert_close(variance, x.double().var(dim).float(), rtol=3e-7, atol=0)


def test_a_bad_index_raises_from_a_threaded_kernel_even_if_its_row_is_unused(check_raises, same):
    def fn(table, rows):
        return table.exp()[rows][:2]

    table = torch.randn(4, 100_000)
    compiled = check_raises(fn, table, torch.tensor([0, 1, -5]))
    same(compiled, fn, table, torch.tensor([3, -4, 0]))


def test_a_bad_index_leaves_the_input_unchanged(compile_there):
    cache = torch.zeros(4, 37)
    compiled = compile_there(lambda c, at, row: c.index_copy_(0, at, row))
    with pytest.raises(IndexError):
        compiled(cache, torch.tensor([4]), torch.ones(1, 37))
    assert not cache.any()


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_statistics_of_nothing(check):
    check(lambda x: (*torch.var_mean(x, 0), x.mean(), x.sum(0), x.prod(0)), torch.zeros(0, 5))


def test_a_reduction_sees_an_earlier_indexed_write(check):
    def fn(x, at):
        bias = torch.zeros_like(x)
        bias[at, at.flip(0)] = 5.0
        return (x + bias).log_softmax(0)

    check(fn, torch.randn(20, 20), torch.randperm(20))


def test_pool_indices_do_not_depend_on_the_inputs_layout(check):
    def fn(x):
        return F.max_pool2d(x, 3, 2, 1, return_indices=True), F.adaptive_max_pool2d(x, (4, 3), True)

    check(fn, torch.randn(2, 3, 14, 11).transpose(2, 3))


@pytest.mark.parametrize("count_padding", [False, True])
def test_gradient_of_a_pool_window_that_hangs_over_the_edge(check, count_padding):
    def fn(x):
        y, pull = torch.func.vjp(lambda t: F.avg_pool2d(t, 3, 2, 1, True, count_padding), x)
        return y, pull(y)

    check(fn, torch.randn(2, 2, 8, 10))


def test_a_dynamic_length_from_float_arithmetic(check, same):
    def fn(x):
        return F.interpolate(x, scale_factor=1 / 49, mode="nearest")

    compiled = check(fn, torch.randn(1, 2, 49 * 41), dynamic=True)
    same(compiled, fn, torch.randn(1, 2, 49 * 7))


def test_a_derived_size_that_is_one_broadcasts(check, same):
    def fn(x, y):
        row, tail = x.reshape(-1, 31).sum(1), x[::20][1:]
        return (
            row + y,
            y * tail,
            tail.expand(5, 3) + 1,
            torch.where(row > 0, y, tail),
            row.squeeze(),
        )

    compiled = check(fn, torch.randn(31), torch.randn(4, 3), dynamic=True)
    same(compiled, fn, torch.randn(31), torch.randn(7, 20))


@pytest.mark.slow
def test_positions_past_two_to_the_31(place, compile_there):
    if place.target.startswith("hip-emu"):
        pytest.skip("the emulator would take too long")
    x = torch.zeros(2**31 + 70, dtype=torch.uint8)
    x[-3] = 9
    at = torch.tensor([5, 2**31 + 67], device=place.device)
    compiled = compile_there(lambda x: (x.argmax(), x.sum(), x[at], x + 1))
    position, total, picked, raised = compiled(x)
    assert (position, total, picked.tolist()) == (2**31 + 67, 9, [0, 9])
    assert raised[-4:].tolist() == [1, 10, 1, 1]
