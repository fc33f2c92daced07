"""Fourier transforms against NumPy's, and the windows and filters that go with them."""

import numpy as np
import pytest

from support import assert_close, normal, parse
from support.devices import H100, compile_for


def joined(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def parted(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


@pytest.mark.parametrize(("length", "declared"), [(1, 1), (64, 64), (2048, 2048), (12, 12), (521, "n"), (1, "n")])
def test_any_length_there_and_back(build_tiled, length, declared):
    model = build_tiled(f"(double[b,{declared},2] x) => (y, back) {{ y = DFT(x)  back = DFT<inverse=1>(y) }}")
    x = normal(2, length, 2, dtype=np.float64)
    y, back = model(x)
    assert_close(y, parted(np.fft.fft(joined(x)), np.float64), 1e-13)
    assert_close(back, x, 1e-13)
    assert model.launchers.count("fft") == 2


def test_one_side_with_a_length_that_comes_at_run_time(build):
    graph = """(float[n,3,1] x, float[n,3,2] bins, int64 length) => (y, real) {
        y = DFT<axis=0, onesided=1>(x, length)  real = DFT<axis=0, onesided=1, inverse=1>(bins, length)
    }"""
    model, x, bins = build(parse(graph, opset=17)), normal(9, 3, 1), normal(9, 3, 2)
    for length in (6, 7, 16, 23):
        y, real = model(x, bins, np.array(length))
        assert_close(y, parted(np.fft.rfft(joined(x).real, length, 0)))
        assert_close(real, np.fft.irfft(joined(bins), length, 0).astype(np.float32)[..., None])
    with pytest.raises(ValueError, match="dft_length to be at least 1"):
        model(x, bins, np.array(0))


def test_short_time_transforms(build):
    graph = """(float[b,n,1] x, float[b,n,2] z) => (y, both) {
        y = STFT(x, step, window)  both = STFT<onesided=0>(z, step, , length)
    }"""
    window, x, z = normal(50), normal(2, 333, 1), normal(2, 333, 2)
    y, both = build(parse(graph, step=20, length=32, window=window))(x, z)

    def frames(signal, length):
        return np.lib.stride_tricks.sliding_window_view(joined(signal), length, 1)[:, ::20]

    assert_close(y, parted(np.fft.rfft(frames(x, 50).real * window)))
    assert_close(both, parted(np.fft.fft(frames(z, 32))))


def test_a_real_signal_may_lack_its_last_axis(build):
    build(parse("(float[b,n] x) => (y) { y = STFT(x, step, window) }", step=5, window=normal(20))).check(normal(2, 90))


def test_windows_and_mel_filters(build):
    graph = """(int64 n, int64 bands, int64 rate, float low, float high) => (hann, hamming, blackman, mel) {
        hann = HannWindow(n)  hamming = HammingWindow<periodic=0>(n)  blackman = BlackmanWindow<output_datatype=11>(n)
        mel = MelWeightMatrix(bands, n, rate, low, high)
    }"""
    model = build(graph)
    for size, bands in ((400, 80), (77, 5)):
        model.check(*map(np.array, (size, bands, 16000, np.float32(20), np.float32(7600))))


def test_a_long_transform_stays_short_in_machine_code(build):
    """The assembler's time grows faster than the code."""
    model = build("(float[3,1024,1] x) => (y) { y = DFT(x) }")
    kernels = compile_for(H100, model.package, normal(3, 1024, 1))
    assert max(kernel.asm["ptx"].count("shfl.sync") for kernel in kernels) < 1000
