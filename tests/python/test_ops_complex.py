"""Complex tensors as pairs of real ones, and FFTs."""

import pytest
import torch
from torch import fft

import braze
import eager
from op_checks import INF, NAN, check, each_isa, randn

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def complex_randn(*shape, dtype=torch.float32, seed=0):
    return torch.view_as_complex(randn(*shape, 2, dtype=dtype, seed=seed))


def rotary(x, turns):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)


@each_dtype
@pytest.mark.parametrize("dynamic", [False, True])
def test_arithmetic_and_views(dtype, dynamic):
    cases = [
        lambda a, b, x: (a + b, a - 2j, torch.sub(x, a, alpha=1.5), -a, a * b, a * x, a / b, a / 3),
        lambda a, b, x: (a.abs(), a.angle(), a.sgn(), a.real + a.imag, a.conj() * b),
        lambda a, b, x: (torch.polar(x, x + 1), torch.complex(x, x[0]), x.to(a.dtype) * 1j),
        lambda a, b, x: (a.sum(), a.mean(0), a.cumsum(1), torch.where(x > 0, a, b), a @ b.T),
        lambda a, b, x: (torch.cat([a, b], 1), a.flip(0)[1:, ::2] * 2, a[x.argmax(0) % 3]),
        lambda a, b, x: (torch.view_as_real(a.T) * 2, torch.nn.functional.pad(a, (1, 2))),
    ]
    a, b = (complex_randn(5, 37, dtype=dtype, seed=seed) for seed in (0, 1))
    check(cases, a, b, randn(5, 37, dtype=dtype, seed=2), dynamic=dynamic, rtol=1e-5, atol=1e-5)


def test_values_that_are_not_finite():
    parts = torch.tensor([0.0, 1.0, -2.5, 1e30, 1e-30, INF, NAN])
    z = torch.complex(*torch.cartesian_prod(parts, parts).unbind(1))
    check([lambda z: (z.abs(), z.angle(), z[:, None] * z[None, :16], z + 1)], z)
    finite = z[z.isfinite()]
    check([lambda z: (1 + z.new_zeros(()) + 1j) / z], finite)


def test_results_have_eagers_layouts_and_aliases():
    def fn(z, x):
        product = z.T * x
        return product, torch.view_as_real(product), product.conj(), z[1], z.conj() + 1

    eager.check(fn, complex_randn(4, 6), randn(4))
    eager.check(lambda z: z * 2, complex_randn(4, 6).conj()[:, ::2], layouts=False)


def test_a_result_that_needs_a_gradient_may_be_changed():
    gradients = []
    for fn in (torch.complex, braze.compile(lambda a, b: torch.complex(a, b), fallback=False)):
        x = randn(6).requires_grad_()
        fn(x.abs(), x).mul_(2j).real.sum().backward()
        gradients.append(x.grad)
    torch.testing.assert_close(*gradients)


def test_a_rotary_embedding_is_one_kernel_and_has_its_gradient():
    x, turns = randn(2, 40, 3, 64), torch.polar(torch.ones(()), randn(40, 1, 32))
    assert len(braze.explain(rotary, x, turns).kernels) == 1
    check([rotary], x, turns, backward=True)


@each_dtype
@each_isa
def test_ffts_of_many_lengths(dtype, isa):
    lengths = [1, 2, 3, 4, 5, 6, 7, 8, 15, 18, 22, 49, 64, 127, 250, 400, 1024]

    def fn(x, z):
        return [
            (fft.rfft(x, n), fft.irfft(z, n), fft.fft(z, n), fft.ifft(z, n, norm="ortho"))
            for n in lengths
        ]

    args = randn(19, 1024, dtype=dtype), complex_randn(19, 1024, dtype=dtype, seed=1)
    got = braze.compile(fn, isa=isa, fallback=False)(*args)
    eager.assert_close_at_scale(got, fn(*args), 8 * torch.finfo(dtype).eps)


@pytest.mark.also_on_cpu
def test_ffts_along_several_axes_and_their_gradients(place):
    if place.device != "cpu":
        pytest.skip("a GPU's FFTs are the vendor's")

    def fn(x):
        spectra = (fft.rfft2(x), fft.fftn(x, dim=(2, 0), norm="forward"), fft.fft(x, dim=1))
        signals = (fft.irfft2(spectra[0] * 1j), fft.irfft(spectra[1], 5, 1), fft.hfft(spectra[2]))
        return sum(y.abs().square().mean() + y.real[0, 1, 2] for y in (*spectra, *signals))

    results = []
    for program in (fn, braze.compile(fn, fallback=False, target=place.target)):
        x = randn(3, 10, 9).requires_grad_()
        loss = program(x)
        results.append((loss, *torch.autograd.grad(loss, x)))
    eager.assert_close_at_scale(results[1], results[0], 1e-5)


def test_a_spectrogram_compiles_whole_for_any_length_and_exports(tmp_path):
    def spectrogram(x):
        frames = torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True)
        return frames.abs().square(), frames[:, (0, 200), :].angle()

    compiled = braze.compile(spectrogram, dynamic=True, fallback=False, fullgraph=True)
    for x in (randn(2, 4000), randn(3, 1234)):
        eager.assert_close_at_scale(compiled(x), spectrogram(x), 1e-5)
    braze.export(spectrogram, (x,), tmp_path / "model.braze")
    eager.assert_close_at_scale(braze.load(tmp_path / "model.braze")(x), spectrogram(x), 1e-5)


@pytest.mark.parametrize("length", [131 * 2, 8192])
def test_an_fft_that_pytorch_does_faster_is_left_to_it_and_explained(length):
    assert "PyTorch's is faster" in str(
        braze.explain(lambda x: fft.rfft(x).abs(), randn(2, length))
    )
