"""The same calls, made to both libraries, give the same answers and the same kinds of error."""

import json
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import onnx2triton
from support import assert_close, normal, parse

pytestmark = [pytest.mark.usefixtures("warm_cache"), pytest.mark.filterwarnings("ignore:there is no GPU")]

CPU = ["CPUExecutionProvider"]
X, GAIN, OTHER_GAIN = normal(2, 3), normal(3), normal(3, seed=1)
ARRAYS = X, X.T, np.array(True), np.zeros((0, 2), np.float16)  # Its views do not keep an array alive.
FEED = {"x": X, "i": np.array([1, 0, 1])}
FOLDER = "session.model_external_initializers_file_folder_path"


def scale():
    graph = "(float[n,3] x, int64[k] i) => (float[n,3] y, float[k,3] z) { y = Mul(x, gain)  z = Gather(x, i) }"
    model = parse(graph, gain=GAIN)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def with_side_file():
    model = scale()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "gain.bin", 4, GAIN.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    return model


SIDE_FILE = b"skip" + OTHER_GAIN.tobytes()
CONSTANT = "(float[3] x) => (float[3] y) { gain = Constant<value=float[3] {1,2,3}>()  y = Mul(x, gain) }"
SEQUENCE = "(float[n,3] x) => (seq(float[n,3]) y) { m = Neg(x)  y = SequenceConstruct(x, m) }"
AXES = "(float[a,b] x, int64[1] axes) => (float[p] y) { y = ReduceSum<keepdims=0>(x, axes) }"
LABELS = """(float[n,3] x) => (string[n] label, seq(map(string, float)) scores) {
    label, raw = ai.onnx.ml.LinearClassifier<
        classlabels_strings=["a", "b"], coefficients=[1.0, 2.0, 3.0, -1.0, 0.0, 1.0], intercepts=[0.0, 0.0]>(x)
    scores = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(raw)
}"""


def session(ort, model=None, options=None):
    model = parse(model) if isinstance(model, str) else model or scale()
    return ort.InferenceSession(model.SerializeToString(), options, CPU)


def value(ort, array):
    return ort.OrtValue.ortvalue_from_numpy(array)


def options(ort, method=None, *arguments, **fields):
    made = ort.SessionOptions()
    for name, setting in fields.items():
        setattr(made, name, setting)
    if method:
        getattr(made, method)(*arguments)
    return made


def fields(given):
    return {name: found for name in dir(given) if name[0] != "_" and not callable(found := getattr(given, name))}


def described(held):
    kinds = held.is_tensor(), held.is_tensor_sequence(), held.is_sparse_tensor(), held.has_value()
    if not held.is_tensor():
        return held.data_type(), kinds
    return held.data_type(), kinds, held.shape(), held.element_type(), held.device_name(), held.numpy()


def shapes(opened):
    return [each.shape for each in (*opened.get_inputs(), *opened.get_outputs())]


def bound(ort, *steps, feed=FEED, model=None):
    """Each step is a method of the binding with its arguments. Then it is run."""
    opened = session(ort, model)
    binding = ort.IOBinding(opened)
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for method, *arguments in steps:
        getattr(binding, method)(*arguments)
    binding.synchronize_inputs()
    assert opened.run_with_iobinding(binding) is None
    binding.synchronize_outputs()
    return binding


def into_address(ort, shape=(2, 3), dtype=np.float32):
    y = np.zeros(6, np.float32)
    bound(ort, ("bind_output", "y", "cpu", 0, dtype, shape, y.ctypes.data))
    return y


def into_a_value(ort):
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding = bound(ort, ("bind_ortvalue_output", "y", y), ("bind_output", "z"))
    return y.numpy(), binding.get_outputs()[0].data_ptr() == y.data_ptr(), binding.copy_outputs_to_cpu()


def a_held_output_follows_later_calls(ort):
    opened, x = session(ort), X.copy()
    binding = opened.io_binding()
    binding.bind_ortvalue_input("x", held := value(ort, x))
    binding.bind_cpu_input("i", FEED["i"])
    binding.bind_output("y")
    opened.run_with_iobinding(binding)
    (y,), (copied,) = binding.get_outputs(), binding.copy_outputs_to_cpu()
    held.update_inplace(-X)
    binding.bind_ortvalue_input("x", held)
    opened.run_with_iobinding(binding)
    return y.numpy(), copied, x


def a_binding_of_another_session(ort):
    session(ort).run_with_iobinding(session(ort).io_binding())


def run_async(ort, feed):
    answers, opened = queue.Queue(), session(ort, options=options(ort, intra_op_num_threads=2))
    opened.run_async(["z"], feed, lambda *answer: answers.put(answer), "mine")
    outputs, mine, message = answers.get(timeout=60)
    return outputs, mine, bool(message)


def terminated(ort):
    run_options = ort.RunOptions()
    run_options.terminate = True
    session(ort).run(None, FEED, run_options)


def entries(ort):
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    made = options(ort, "add_session_config_entry", "session.intra_op.allow_spinning", "0")
    return (
        run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage"),
        session(ort, options=made).get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        session(ort).run(None, FEED, run_options),
    )


def side_file_in_a_folder(ort):
    Path("weights").mkdir(exist_ok=True)
    Path("weights/gain.bin").write_bytes(SIDE_FILE)
    return session(ort, with_side_file(), options(ort, "add_session_config_entry", FOLDER, "weights")).run(None, FEED)


def side_file_in_memory(ort):
    method, content = "add_external_initializers_from_files_in_memory", np.frombuffer(SIDE_FILE, np.uint8)
    return session(ort, with_side_file(), options(ort, method, ["gain.bin"], [content], [16])).run(None, FEED)


def with_tensor(ort, method, name, model=None, feed=FEED):
    gain = value(ort, OTHER_GAIN)
    arguments = (name, gain) if method == "add_initializer" else ([name], [gain])
    return session(ort, model, options(ort, method, *arguments)).run(None, feed)


def the_same_initializer_twice(ort):
    options(ort, "add_initializer", "gain", gain := value(ort, GAIN)).add_initializer("gain", gain)


def saved_for_the_next_start(ort):
    session(ort, options=options(ort, optimized_model_filepath=f"{ort.__name__}.onnx"))
    opened = ort.InferenceSession(Path(f"{ort.__name__}.onnx"), providers=CPU)
    return opened.run(None, FEED), opened._model_path == f"{ort.__name__}.onnx", opened._model_bytes


def profiled(ort):
    opened = session(ort, options=options(ort, enable_profiling=True, profile_file_prefix="trace"))
    for _ in range(2):
        opened.run(None, FEED)
    started, name = opened.get_profiling_start_time_ns() > 0, opened.end_profiling()
    runs = [sorted(event) for event in json.loads(Path(name).read_text()) if event["name"] == "model_run"]
    return started, name.startswith("trace_"), runs


def idle_members(ort):
    opened = session(ort)
    switches = opened.disable_fallback(), opened.enable_fallback(), opened.release_captured_graph()
    tuning = opened.get_tuning_results(), opened.set_tuning_results([]), opened.set_ep_dynamic_options({"a": "b"})
    opened.set_providers(CPU, [{}])
    return switches, tuning, opened.end_profiling(), opened.get_profiling_start_time_ns(), opened.run(None, FEED)


def on_the_cpu(ort):
    opened = ort.InferenceSession(scale().SerializeToString(), providers=CPU, device="cpu")
    infos = *opened.get_input_memory_infos(), *opened.get_output_memory_infos()
    return opened.get_providers(), opened.get_provider_options(), [*map(fields, infos)]


def through_dlpack(ort):
    tensor = torch.arange(6).view(2, 3)
    held = ort.OrtValue.from_dlpack(tensor)
    addresses = held.data_ptr(), torch.from_dlpack(held).data_ptr(), np.asarray(held).ctypes.data
    return described(held), {*addresses} == {tensor.data_ptr()}, held.__dlpack_device__(), held.tensor_size_in_bytes()


def as_bfloat16(ort):
    held = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.array([0x3F80, 0x4000], np.uint16), 16)
    graph = "(bfloat16[n] x) => (float[n] y) { y = Cast<to=1>(x) }"
    return held.data_type(), session(ort, graph).run(None, {"x": held})


def device(ort, name):
    made = ort.OrtDevice.make(name, 1)
    return made.device_id(), made.device_type(), made.device_vendor_id(), made.device_mem_type()


ANSWERS = {
    "run": lambda ort: session(ort).run(None, FEED),
    "run on lists": lambda ort: session(ort).run(["z"], {name: each.tolist() for name, each in FEED.items()}),
    "run on a value": lambda ort: session(ort).run(["z", "y"], FEED | {"x": value(ort, X)}),
    "run on onnxruntime's value": lambda ort: session(ort).run(None, FEED | {"x": value(onnxruntime, X)}),
    "run on a value for an axis": lambda ort: session(ort, AXES).run(None, {"x": X, "axes": value(ort, np.array([1]))}),
    "a sequence from a value": lambda ort: session(ort, SEQUENCE).run(None, {"x": value(ort, X)}),
    "labels from a value": lambda ort: session(ort, LABELS).run(None, {"x": value(ort, X)}),
    **{
        f"values out of {title}": lambda ort, model=model, feed=feed: [
            *map(described, session(ort, model).run_with_ort_values(None, {k: value(ort, v) for k, v in feed.items()}))
        ]
        for title, model, feed in (
            ("tensors", None, FEED),
            ("a sequence", SEQUENCE, {"x": X}),
            ("labels", LABELS, {"x": X}),
            ("no inputs", "() => (float[2] y) { y = Constant<value=float[2] {1,2}>() }", {}),
        )
    },
    "run_async": lambda ort: run_async(ort, FEED),
    "run_async with a bad index": lambda ort: run_async(ort, FEED | {"i": np.array([9])}),
    "the order of binding": lambda ort: bound(
        ort, ("bind_output", "z"), ("bind_output", "y"), ("bind_output", "z")
    ).copy_outputs_to_cpu(),
    "cleared outputs": lambda ort: [
        *map(
            described, bound(ort, ("bind_output", "y"), ("clear_binding_outputs",), ("bind_output", "z")).get_outputs()
        )
    ],
    "an input's address": lambda ort: bound(
        ort, ("bind_input", "x", "cpu", 0, 1, (2, 3), X.ctypes.data), ("bind_output", "y"), feed={"i": FEED["i"]}
    ).copy_outputs_to_cpu(),
    "an empty input": lambda ort: bound(
        ort, ("bind_input", "i", "cpu", 0, np.int64, (0,), X.ctypes.data), ("bind_output", "z")
    ).copy_outputs_to_cpu(),
    "a bound axis": lambda ort: bound(
        ort, ("bind_output", "y"), model=AXES, feed={"x": X, "axes": np.array([0])}
    ).copy_outputs_to_cpu(),
    "an output's address": into_address,
    "an output's value": into_a_value,
    "a held output": a_held_output_follows_later_calls,
    "add_initializer": lambda ort: with_tensor(ort, "add_initializer", "gain"),
    "an initializer of another model": lambda ort: with_tensor(ort, "add_initializer", "bias"),
    "an initializer for a Constant": lambda ort: with_tensor(ort, "add_initializer", "gain", CONSTANT, {"x": GAIN}),
    "an external initializer": lambda ort: with_tensor(ort, "add_external_initializers", "gain", with_side_file()),
    "a side file in a folder": side_file_in_a_folder,
    "a side file in memory": side_file_in_memory,
    **{
        f"{method} {name}": lambda ort, method=method, name=name: shapes(
            session(ort, options=options(ort, f"add_free_dimension_override_{method}", name, 2))
        )
        for method, name in (("by_name", "n"), ("by_name", "absent"), ("by_denotation", "data_batch"))
    },
    "optimized_model_filepath": saved_for_the_next_start,
    "profiling": profiled,
    "entries": entries,
    "defaults": lambda ort: (fields(ort.SessionOptions()), fields(ort.RunOptions())),
    "has_providers": lambda ort: [
        each.has_providers() for each in (options(ort), options(ort, "add_provider", CPU[0], {}))
    ],
    "idle members": idle_members,
    "providers": on_the_cpu,
    "NodeArg": lambda ort: [(str(each), isinstance(each, ort.NodeArg)) for each in session(ort).get_outputs()],
    "a value of an array": lambda ort: [
        (described(held := value(ort, each)), np.shares_memory(held.numpy(), each)) for each in ARRAYS
    ],
    "a value of the extension's": lambda ort: described(
        ort.OrtValue(onnxruntime.capi._pybind_state.OrtValue.from_dlpack(torch.arange(3).__dlpack__()))
    )[:-1],
    "DLPack": through_dlpack,
    "bfloat16": as_bfloat16,
    "OrtDevice": lambda ort: [device(ort, "cpu"), device(ort, "cuda")],
    "OrtArenaCfg": lambda ort: [fields(ort.OrtArenaCfg(*each)) for each in ((1, 0, 2, 3), ({"max_mem": 8},))],
    "enums": lambda ort: {
        name: {key: (int(each), str(each)) for key, each in getattr(ort, name).__members__.items()}
        for name in dir(onnx2triton)
        if hasattr(getattr(onnx2triton, name), "__members__") and name not in ("OrtDeviceVendorId", "OrtMemType")
    },
}

ERRORS = {
    "a missing input": (ValueError, "missing input 'i'", lambda ort: session(ort).run(None, {"x": X})),
    "an unknown input": (ValueError, "no input 'q'", lambda ort: session(ort).run(None, FEED | {"q": X})),
    "an unknown output": (ValueError, "no output 'q'", lambda ort: session(ort).run(["q"], FEED)),
    "a name for a list": (TypeError, "must be a list", lambda ort: session(ort).run("y", FEED)),
    "a wrong type": (TypeError, "must be float32", lambda ort: session(ort).run(None, FEED | {"x": X.astype("d")})),
    "a string": (TypeError, "not str", lambda ort: session(ort).run(None, FEED | {"x": "a"})),
    "a wrong rank": (ValueError, "must have shape", lambda ort: session(ort).run(None, FEED | {"x": X[0]})),
    "a bad index": (IndexError, "index 9", lambda ort: session(ort).run(None, FEED | {"i": np.array([9])})),
    "sizes that do not meet": (
        ValueError,
        "Add",
        lambda ort: session(ort, "(float[a] x, float[b] w) => (y) { y = Add(x, w) }").run(
            None, {"x": X[0], "w": X[:, 0]}
        ),
    ),
    "a missing input of run_async": (ValueError, "missing input 'i'", lambda ort: run_async(ort, {"x": X})),
    "terminate": (RuntimeError, "terminate", terminated),
    "no RunOptions": (TypeError, "must be a RunOptions", lambda ort: session(ort).run(None, FEED, 3)),
    "no file": (onnx2triton.CompileError, "cannot read", lambda ort: ort.InferenceSession("absent.onnx")),
    "no model": (onnx2triton.CompileError, "not an ONNX model", lambda ort: ort.InferenceSession(b"abcdef")),
    "no bytes": (onnx2triton.CompileError, "empty", lambda ort: ort.InferenceSession(b"")),
    "no path": (TypeError, "not int", lambda ort: ort.InferenceSession(3)),
    **{
        f"the node {node}": (
            onnx2triton.CompileError,
            message,
            lambda ort, node=node: session(ort, f"(float[n] x) => (float[n] y) {{ y = {node} }}"),
        )
        for node, message in (("com.acme.Foo(x)", "Foo"), ("Foo(x)", "Foo"), ("Neg(q)", "nothing defines"))
    },
    "cancelled": (
        onnx2triton.CompileError,
        "cancelled",
        lambda ort: session(ort, options=options(ort, "set_load_cancellation_flag", True)),
    ),
    "a size against an override": (
        ValueError,
        r"must have shape \[5, 3\]",
        lambda ort: session(ort, options=options(ort, "add_free_dimension_override_by_name", "n", 5)).run(None, FEED),
    ),
    "an external value for an inner tensor": (
        onnx2triton.CompileError,
        "no tensor 'gain' in a side file",
        lambda ort: with_tensor(ort, "add_external_initializers", "gain"),
    ),
    "an initializer twice": (ValueError, "added already", the_same_initializer_twice),
    "an array as an initializer": (TypeError, "OrtValue", lambda ort: options(ort, "add_initializer", "gain", GAIN)),
    "names with no values": (ValueError, "1 names", lambda ort: options(ort, "add_external_initializers", ["a"], [])),
    "custom operators": (
        onnx2triton.CompileError,
        "custom operators",
        lambda ort: options(ort, "register_custom_ops_library", "absent.so"),
    ),
    "no such entry": (ValueError, "'a'", lambda ort: options(ort, "get_session_config_entry", "a")),
    "a number as an entry": (TypeError, "str", lambda ort: options(ort, "add_session_config_entry", "a", 1)),
    "no such field": (AttributeError, "threads", lambda ort: options(ort, threads=1)),
    "a number for an enum": (TypeError, "GraphOpt", lambda ort: options(ort, graph_optimization_level=1)),
    "a word for a number": (TypeError, "int", lambda ort: options(ort, intra_op_num_threads="a")),
    "no bound output": (ValueError, "no output is bound", bound),
    "no bound input": (ValueError, "missing", lambda ort: bound(ort, ("clear_binding_inputs",), ("bind_output", "y"))),
    "an unknown bound input": (ValueError, "no input 'q'", lambda ort: bound(ort, feed={"q": X})),
    "an unknown bound output": (ValueError, "no output 'q'", lambda ort: bound(ort, ("bind_output", "q"))),
    "a bound list": (TypeError, "NumPy array", lambda ort: bound(ort, feed={"x": X.tolist()})),
    "an output of a wrong shape": (ValueError, "has the shape", lambda ort: into_address(ort, shape=(1, 3))),
    "an output of a wrong type": (TypeError, "must be float32", lambda ort: into_address(ort, dtype=np.int32)),
    "an output of no type": (TypeError, "not a type", lambda ort: into_address(ort, dtype="zz")),
    "an output with no type": (ValueError, "element_type", lambda ort: into_address(ort, dtype=None)),
    "a negative size": (ValueError, "negative", lambda ort: into_address(ort, shape=(-2, 3))),
    "a null pointer": (ValueError, "address", lambda ort: bound(ort, ("bind_output", "y", "cpu", 0, 1, (2, 3), 0))),
    "an unknown device": (ValueError, "'tpu'", lambda ort: bound(ort, ("bind_output", "y", "tpu"))),
    "another's binding": (ValueError, "this session", a_binding_of_another_session),
    "a value of strings": (TypeError, "not a type", lambda ort: value(ort, np.array(["a"]))),
    "a value on no device": (ValueError, "cuda:99", lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda", 99)),
    "an update of another size": (ValueError, "shape", lambda ort: value(ort, X.copy()).update_inplace(GAIN)),
    "an update from a list": (TypeError, "list", lambda ort: value(ort, X.copy()).update_inplace([1])),
    "a type of another width": (TypeError, "width", lambda ort: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 16)),
    "a bad severity": (ValueError, "severity", lambda ort: ort.set_default_logger_severity(9)),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same(ours, theirs):
    if isinstance(theirs, np.ndarray):
        assert type(ours) is np.ndarray
        assert_close(ours, theirs)
    elif isinstance(theirs, dict):
        assert_same(sorted(ours.items()), sorted(theirs.items()))
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif hasattr(theirs, "__members__"):
        assert (ours.name, ours.value) == (theirs.name, theirs.value)
    else:
        assert ours == (pytest.approx(theirs, rel=1e-5) if isinstance(theirs, float) else theirs)


@pytest.mark.parametrize("call", ANSWERS.values(), ids=ANSWERS)
def test_the_answers_are_the_same(call):
    assert_same(call(onnx2triton), call(onnxruntime))


@pytest.mark.parametrize(("own", "message", "call"), ERRORS.values(), ids=ERRORS)
def test_an_error_is_of_both_kinds(own, message, call):
    with pytest.raises(own, match=message) as ours:
        call(onnx2triton)
    with pytest.raises(Exception) as theirs:
        call(onnxruntime)
    alias = getattr(onnx2triton.capi.onnxruntime_pybind11_state, theirs.type.__name__, theirs.type)
    for error in ours.value, pickle.loads(pickle.dumps(ours.value)):
        assert all(isinstance(error, kind) for kind in (own, theirs.type, alias))
        assert str(error) == str(ours.value)


@pytest.mark.parametrize(
    "name",
    [
        "add_initializer",
        "an initializer for a Constant",
        "a side file in a folder",
        "by_name n",
        "by_denotation data_batch",
        "optimized_model_filepath",
        "profiling",
        "entries",
    ],
)
def test_onnxruntimes_own_options_are_honoured_too(name, monkeypatch):
    for each in "SessionOptions", "RunOptions", "OrtValue":
        monkeypatch.setitem(vars(onnx2triton), each, getattr(onnxruntime, each))
    assert_same(ANSWERS[name](onnx2triton), ANSWERS[name](onnxruntime))


@pytest.mark.parametrize("name", ["an external initializer", "a side file in memory"])
def test_what_cannot_be_read_from_onnxruntimes_own_options_is_refused(name, monkeypatch):
    Path("gain.bin").write_bytes(bytes(16))
    for each in "SessionOptions", "OrtValue":
        monkeypatch.setitem(vars(onnx2triton), each, getattr(onnxruntime, each))
    with pytest.raises(onnx2triton.CompileError, match=r"make them with onnx2triton\.SessionOptions"):
        ANSWERS[name](onnx2triton)


@pytest.mark.parametrize("ort", [onnx2triton, onnxruntime], ids=["ours", "theirs"])
def test_a_lora_adapter_is_refused(ort):
    stored, adapter, run_options = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter(), ort.RunOptions()
    stored.set_parameters({"gain": value(onnxruntime, OTHER_GAIN)})
    stored.export_adapter("gain.onnx_adapter")
    adapter.Load("gain.onnx_adapter")
    opened = session(onnx2triton, parse("(float[3] x, float[3] gain) => (y) { y = Mul(x, gain) }", gain=GAIN))
    with pytest.raises(NotImplementedError, match="LoRA"):
        run_options.add_active_adapter(adapter)
        opened.run(None, {"x": GAIN}, run_options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda ort: options(ort, "add_initializer", "gain", value(ort, X)),
            r"must be float32\[3\], not float32\[2, 3\]",
        ),
        (lambda ort: options(ort, "add_session_config_entry", "session.gqa_value_layout", "BNHS"), "only be 'BNSH'"),
        (lambda ort: options(ort, optimized_model_filepath="model.ort"), r"\.ort format"),
        (lambda ort: options(ort, optimized_model_filepath="absent/model.onnx"), "cannot write"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(make, message):
    with pytest.raises(onnx2triton.CompileError, match=message):
        session(onnx2triton, options=make(onnx2triton))


def test_set_seed_refuses_only_what_would_not_repeat(monkeypatch):
    monkeypatch.setattr("onnx2triton.ort.environment.is_seeded", False)
    onnx2triton.set_seed(1)
    opened = session(onnx2triton, "(float[n,3] x) => (y) { y = RandomUniformLike<seed=1.0>(x) }")
    assert_same(opened.run(None, {"x": X}), opened.run(None, {"x": X}))
    with pytest.raises(NotImplementedError, match=r"set_seed does not reach .*RandomUniformLike"):
        session(onnx2triton, "(float[n,3] x) => (y) { y = RandomUniformLike(x) }")
