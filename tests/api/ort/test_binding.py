"""Bound memory is used where it lies: on the host in the interpreter, and on the GPU if there is one."""

import numpy as np
import pytest
import torch

import onnx2triton as ort
from support import assert_close, normal, parse

pytestmark = pytest.mark.usefixtures("warm_cache")

CUDA = "CUDAExecutionProvider"
TWICE = parse("(float[n,8] x) => (float[n,8] y, float[n,8] z) { y = Add(x, x)  z = Neg(x) }").SerializeToString()
GROWING = parse(
    "(float[1,p,8] past, float[1,n,8] x) => (float[1,t,8] present) { y = Neg(x)  present = Concat<axis=1>(past, y) }"
).SerializeToString()
FIXED = parse(
    """(float[1,2,6,8] past, float[1,2,1,8] x, int64[1] at) => (float[1,2,6,8] present) {
        present = TensorScatter(past, x, at)
    }""",
    opset=24,
).SerializeToString()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def on(device, array):
    return torch.from_numpy(array).to(device, copy=True)


def bind(method, name, tensor):
    element_type = {torch.float32: np.float32, torch.int64: np.int64}[tensor.dtype]
    method(name, tensor.device.type, tensor.device.index or 0, element_type, tensor.shape, tensor.data_ptr())


def addresses_of_kernels(session, monkeypatch):
    """Collects the dims and addresses that kernels are given."""
    seen, runner = set(), session._variants.by_default._device
    submit = runner.submit
    monkeypatch.setattr(runner, "submit", lambda *args: (seen.update(args[1]), submit(*args)))
    return seen


def test_kernels_read_and_write_the_bound_addresses(device, monkeypatch):
    session = ort.InferenceSession(TWICE, device=device)
    binding, seen = session.io_binding(), addresses_of_kernels(session, monkeypatch)
    for rows in 3, 3, 3, 5, 3:
        x, y = on(device, normal(rows, 8, seed=len(seen))), torch.zeros(rows, 8, device=device)
        bind(binding.bind_input, "x", x)
        bind(binding.bind_output, "y", y)
        binding.bind_output("z", device)
        for _ in range(2):
            seen.clear()
            x += 1
            session.run_with_iobinding(binding)
            _, z = binding.get_outputs()
            assert {x.data_ptr(), y.data_ptr()} <= seen and z.device_name() == device
            assert torch.equal(y, x + x) and torch.equal(torch.from_dlpack(z), -x)


def test_an_address_need_not_be_aligned(device):
    session, memory = ort.InferenceSession(TWICE, device=device), on(device, normal(40))
    binding, expected = session.io_binding(), memory.clone()
    expected[19:35] = 2 * expected[1:17]
    bind(binding.bind_input, "x", memory[1:17].view(2, 8))
    bind(binding.bind_output, "y", memory[19:35].view(2, 8))
    session.run_with_iobinding(binding)
    assert torch.equal(memory, expected)


def test_an_output_may_be_bound_to_an_input(device):
    session, x = ort.InferenceSession(TWICE, device=device), on(device, normal(2, 8))
    binding = session.io_binding()
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", x)
    binding.bind_output("z")
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [4 * normal(2, 8), -2 * normal(2, 8)])


def test_a_buffer_that_is_bound_as_past_and_present_is_updated_in_place(device, monkeypatch):
    session, expected = ort.InferenceSession(FIXED, device=device), normal(1, 2, 6, 8)
    binding, cache = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(expected.copy(), device)
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    monkeypatch.setattr(session._variants.by_default._device, "empty", _no_output_apart(session))
    for place in range(4):
        expected[:, :, place : place + 1] = new = normal(1, 2, 1, 8, seed=place)
        binding.bind_cpu_input("x", new)
        binding.bind_cpu_input("at", np.array([place]))
        session.run_with_iobinding(binding)
        assert_close(cache.numpy(), expected, 0)


def test_a_cache_grows_at_the_address_of_its_past(device, monkeypatch):
    session, cache = ort.InferenceSession(GROWING, device=device), torch.zeros(1, 4, 8, device=device)
    binding, x = session.io_binding(), on(device, normal(1, 4, 8))
    for length in range(4):
        bind(binding.bind_input, "past", cache[:, :length])
        bind(binding.bind_input, "x", x[:, length : length + 1])
        bind(binding.bind_output, "present", cache[:, : length + 1])
        session.run_with_iobinding(binding)
        if not length:
            monkeypatch.setattr(session._variants.by_default._device, "empty", _no_output_apart(session))
    assert torch.equal(cache, -x)


def _no_output_apart(session):
    empty = session._variants.by_default._device.empty

    def only_bytes(shape, dtype):
        assert dtype is not torch.float32, "the output was computed in memory of its own"
        return empty(shape, dtype)

    return only_bytes


def test_outputs_of_a_branch_reach_their_addresses(device):
    graph = """(float[n,8] x, bool[1] c) => (float[n,8] y, float[m,8] z) {
        y, z = If(c) <
            then_branch = yes () => (a, b) { a = Neg(x)  b = Concat<axis=0>(x, x) },
            else_branch = no () => (d, e) { d = Abs(x)  e = Relu(x) }
        >
    }"""
    session, x = ort.InferenceSession(parse(graph).SerializeToString(), device=device), on(device, normal(2, 8))
    binding = session.io_binding()
    bind(binding.bind_input, "x", x)
    for is_taken, expected in (True, (-x, torch.cat([x, x]))), (False, (x.abs(), x.relu())):
        outputs = [*map(torch.zeros_like, expected)]
        binding.bind_cpu_input("c", np.array([is_taken]))
        for name, tensor in zip("yz", outputs, strict=True):
            bind(binding.bind_output, name, tensor)
        session.run_with_iobinding(binding)
        assert all(map(torch.equal, outputs, expected))


def test_a_scalar_that_was_bound_in_inference_mode(device):
    session = ort.InferenceSession(parse("(float x) => (float y) { y = Neg(x) }").SerializeToString(), device=device)
    binding, x = session.io_binding(), torch.tensor(3.0, device=device)
    with torch.inference_mode():
        bind(binding.bind_input, "x", x)
        bind(binding.bind_output, "y", x)
    session.run_with_iobinding(binding)
    assert (x.item(), binding.get_outputs()[0].shape()) == (-3, [])


def test_values_on_the_device(device):
    session, x = ort.InferenceSession(TWICE, device=device), normal(2, 8)
    value, other = (session.create_ortvalue_from_shape_and_type([2, 8], 1, device, 0) for _ in range(2))
    address = value.data_ptr()
    other.update_inplace(x)
    ort.copy_tensors([other], [value])
    assert (value.data_ptr(), value.device_name(), torch.from_dlpack(value).data_ptr()) == (address, device, address)
    assert torch.from_dlpack(value._ortvalue.to_dlpack()).device.type == device
    assert_close(session.run(None, {"x": value}), [x + x, -x])
    (y,) = session.run_with_ort_values(["y"], {"x": ort.OrtValue.from_dlpack(on(device, x))})
    assert y.device_name() == "cpu"
    assert_close(y.numpy(), x + x)


def test_a_byte_is_not_taken_for_a_float8():
    graph = parse("(float8e4m3fn[n] x) => (float[n] y) { y = Cast<to=1>(x) }")
    session, codes = ort.InferenceSession(graph.SerializeToString(), device="cpu"), np.array([0x38, 0x40], np.uint8)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(codes, 17)
    assert session.run(None, {"x": value})[0].tolist() == [1, 2]
    with pytest.raises(TypeError, match="'x' must be float8_e4m3fn, not uint8"):
        session.io_binding().bind_cpu_input("x", codes)
    with pytest.raises(TypeError, match="int4 is packed"):
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(codes, 22)


@pytest.mark.gpu
def test_memory_on_the_host_is_copied_to_and_from_the_gpu():
    session, x, y = ort.InferenceSession(TWICE, providers=[CUDA]), torch.ones(2, 8), torch.zeros(2, 8)
    binding = session.io_binding()
    bind(binding.bind_input, "x", x)
    x.zero_()
    bind(binding.bind_output, "y", y)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert [each.device_name() for each in binding.get_outputs()] == ["cpu", "cpu"]
    assert_close([y.numpy(), binding.get_outputs()[1].numpy()], [np.full((2, 8), n, np.float32) for n in (2, -1)])


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [True, False])
def test_a_call_runs_on_the_callers_stream(waits):
    stream, options = torch.cuda.Stream(), ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "0" if waits else "1")
    session = ort.InferenceSession(TWICE, providers=[(CUDA, {"user_compute_stream": str(stream.cuda_stream)})])
    binding, x, y = session.io_binding(), torch.zeros(2, 8, device="cuda"), torch.zeros(2, 8, device="cuda")
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", y)
    torch.cuda.synchronize()
    for step in range(1, 5):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)  # On any other stream, the call would overtake this.
            x.fill_(step)
        session.run_with_iobinding(binding, options)
        if not waits:
            binding.synchronize_outputs()
        assert stream.query() and y.unique().tolist() == [2 * step]
    assert_close(session.run(["z"], {"x": normal(2, 8)}), [-normal(2, 8)])


@pytest.mark.gpu
def test_a_call_has_finished_when_it_returns():
    session, x, y = ort.InferenceSession(TWICE), torch.ones(2, 8, device="cuda"), torch.zeros(2, 8, device="cuda")
    binding = session.io_binding()
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", y)
    torch.cuda.synchronize()
    for stream in [torch.cuda.default_stream()] * 3 + [torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            session.run_with_iobinding(binding)
            assert stream.query()


@pytest.mark.gpu
def test_device_ids():
    last = torch.cuda.device_count() - 1
    session = ort.InferenceSession(TWICE, providers=[CUDA])
    session.set_providers([CUDA], [{"device_id": last}])
    assert (session.device.index, session.get_provider_options()[CUDA]["device_id"]) == (last, str(last))
    assert (ort.get_device(), ort.get_available_providers()[0]) == ("GPU", CUDA)
    assert [(each.name, each.device_id) for each in session.get_input_memory_infos()] == [("Cuda", last)]
    binding, x = session.io_binding(), normal(2, 8)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
    binding.bind_output("y", "cuda", last)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].__dlpack_device__() == (2, last)
    assert_close(binding.copy_outputs_to_cpu(), [x + x])
    with pytest.raises(RuntimeError, match=f"no device 'cuda:{last + 1}'"):
        binding.bind_output("y", "cuda", last + 1)


@pytest.mark.gpu
def test_a_patched_session_says_that_it_is_where_it_was_asked_to_be():
    """Optimum binds addresses as those of the device that it is told."""
    import onnxruntime

    with ort.patch_onnxruntime():
        session = onnxruntime.InferenceSession(TWICE, providers=["CPUExecutionProvider"])
    assert (session.device.type, session.get_providers()) == ("cuda", ["CPUExecutionProvider"])
    binding, x, y = session.io_binding(), torch.zeros(2, 8), torch.zeros(2, 8)
    bind(binding.bind_input, "x", x)
    bind(binding.bind_output, "y", y)
    x += 1
    session.run_with_iobinding(binding)
    assert y.unique().tolist() == [2]
    session.set_providers([CUDA])
    assert session.get_providers()[0] == CUDA
