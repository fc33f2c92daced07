"""Outputs that go to the caller's tensors, and caches that are updated where they lie."""

import numpy as np
import pytest
import torch

from support import RunsOn, assert_close, normal, onnxruntime_run, parse
from support.decoders import DECODERS, DEPTH, KV_HEADS, step_inputs

TWO_OUTPUTS = "(float[n,4] x) => (y, z) { t = Transpose(x)  y = Reshape(t, rows)  z = Neg(x) }"
IDS = np.array([[3, 1], [4, 1]])


@pytest.fixture
def two(build):
    return build(parse(TWO_OUTPUTS, rows=[-1, 4])).model


def on(model, array):
    return torch.tensor(array, device=model.device)


def copies_nothing(model, *args, **kwargs):
    """The outputs of a run, which must launch no program but those that write new entries."""
    with RunsOn.device_of(model).watched() as (played):
        outputs = model.run(*args, **kwargs)
    appends = [each for each in played[0].launches if each.kernel.__name__ == "append_kernel"]
    assert appends and all(each.programs == each.args[1] for each in appends)
    return outputs


@pytest.mark.parametrize("kind", ["dense", "strided", "unaligned", "host", "array"])
def test_an_output_lands_in_any_tensor_of_its_shape(two, kind):
    x, room = normal(6, 4), torch.zeros(49, device=two.device)
    views = {"dense": room[:24].view(6, 4), "strided": room[:48].view(6, 8)[:, ::2], "unaligned": room[1:25].view(6, 4)}
    given = (views | {"host": torch.zeros(6, 4), "array": np.zeros((6, 4), np.float32)})[kind]
    y, z = two.run(None, {"x": x}, into={"z": given})
    assert z is given and isinstance(y, np.ndarray)
    assert_close([y, np.asarray(torch.as_tensor(z).cpu())], [x.T.reshape(6, 4), -x])
    assert room.count_nonzero() == 24 * (kind in views)


def test_an_output_may_take_the_memory_of_an_input(two):
    x = on(two, given := normal(600, 4))
    y, z = two.run(None, {"x": x}, into={"y": x})
    assert_close([x.cpu().numpy(), z.cpu().numpy()], [given.T.reshape(600, 4), -given])
    assert y is x


def test_an_output_that_the_host_holds_is_copied(build):
    graph = """(float[n] x, bool flag) => (y) {
        y = If(flag) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>
    }"""
    model, y = build(graph).model, np.zeros(5, np.float32)
    model.run(None, {"x": normal(5), "flag": True}, into={"y": y})
    assert_close(y, -normal(5))
    with pytest.raises(ValueError, match=r"has the shape \[4\], but its tensor has \[5\]"):
        model.run(None, {"x": normal(4), "flag": True}, into={"y": y})


@pytest.mark.parametrize(("outer", "inner"), [(True, True), (True, False), (False, True)])
def test_the_arm_that_runs_writes_straight_to_the_callers_tensors(build, monkeypatch, outer, inner):
    """`early` is made whichever arm runs, so it must not get the memory of `z`, which may have another shape."""
    model = build("""(float[n,4] x, bool outer, bool inner) => (y, z) {
        early = Softmax(x)
        y, z = If(outer) <
            then_branch = a() => (y1, z1) {
                y1 = If(inner) <
                    then_branch = b() => (y2) { y2 = Neg(x) }, else_branch = c() => (y3) { y3 = Concat<axis=0>(x, x) }>
                z1 = Identity(early) },
            else_branch = d() => (y4, z4) { y4 = Abs(x)  z4 = Concat<axis=0>(early, x) }>
    }""")
    feed = {"x": normal(3, 4), "outer": np.array(outer), "inner": np.array(inner)}
    expected, device, written = onnxruntime_run(model.source, feed), RunsOn.device_of(model.model), set()
    into = {name: on(model.model, np.zeros_like(each)) for name, each in zip("yz", expected, strict=True)}
    submit = device.submit
    monkeypatch.setattr(device, "submit", lambda *args: (written.update(args[1]), submit(*args)))
    assert_close([each.cpu().numpy() for each in model.model.run(None, feed, into=into)], expected)
    assert into["y"].data_ptr() in written and (outer or into["z"].data_ptr() in written)


def test_unsuitable_tensors_are_refused_before_anything_is_written(two):
    room, feed = torch.zeros(30, device=two.device), {"x": normal(6, 4)}
    good = room[:24].view(6, 4)
    for into, error, message in [
        ({"w": good}, ValueError, "no output 'w'"),
        ({"y": good.double()}, TypeError, "must be float32, not float64"),
        (
            {"y": good, "z": room[24:28].view(1, 4)},
            ValueError,
            r"'z' has the shape \[6, 4\], but its tensor has \[1, 4\]",
        ),
        ({"y": good, "z": room[4:28].view(6, 4)}, ValueError, "'y' and 'z' overlap"),
        ({"y": room[:4].expand(6, 4)}, ValueError, "share their memory"),
        ({"y": [0.0] * 24}, TypeError, "needs a dense tensor or a writable array"),
        ([good], TypeError, "must be a dictionary"),
    ]:
        with pytest.raises(error, match=message):
            two.run(None, feed, into=into)
    assert not room.any()


def buffers(length, held):
    """Keys and values whose unused entries are NaNs."""
    pasts = [normal(2, KV_HEADS, length, DEPTH, seed=seed) for seed in (1, 2)]
    for past in pasts:
        past[:, :, held:] = np.nan
    return pasts


@pytest.mark.parametrize("shared", [("key", "value"), ("value",)])
def test_a_buffer_gets_only_its_new_entries(build_tiled, shared):
    model, pasts = build_tiled(DECODERS["grouped"]()), buffers(20, 5)
    feed = step_inputs("grouped", IDS[:, :1], 5)
    feed["attention_mask"][1, 3:] = 0  # Its third entry is new, and those after are unused.
    pasts[1][1, :, 3:] = np.nan
    logits, *presents = onnxruntime_run(model.source, feed | {"past_key": pasts[0], "past_value": pasts[1]})
    tensors = {"key": on(model.model, pasts[0]), "value": on(model.model, pasts[1])}
    feed |= {f"past_{part}": tensor for part, tensor in tensors.items()}
    into = {f"present_{part}": tensors[part] for part in shared}
    outputs = (
        copies_nothing(model.model, None, feed, into=into) if shared[1:] else model.model.run(None, feed, into=into)
    )
    assert_close(outputs[0].cpu().numpy(), logits)
    for (part, tensor), expected, present in zip(tensors.items(), pasts, presents, strict=True):
        for sample, place in enumerate((5, 2) * (part in shared)):
            expected[sample, :, place] = present[sample, :, place]
        assert_close(tensor.cpu().numpy(), expected)


@pytest.mark.parametrize("held", [0, 5])
@pytest.mark.parametrize("lengths", [(20, 20), (20, 9)])
def test_a_growing_cache_may_be_the_start_of_a_longer_tensor(build_tiled, held, lengths):
    model, feed = build_tiled(DECODERS["growing"]()), step_inputs("growing", IDS, held)
    rooms = {
        part: on(model.model, buffers(length, held)[0]) for part, length in zip(("key", "value"), lengths, strict=True)
    }
    pasts = {f"past_{part}": room[:, :, :held] for part, room in rooms.items()}
    expected = onnxruntime_run(model.source, feed | {name: past.cpu().numpy() for name, past in pasts.items()})
    into = {f"present_{part}": room[:, :, : held + 2] for part, room in rooms.items()}
    run = (
        (lambda *args, **kwargs: copies_nothing(model.model, *args, **kwargs))
        if len({*lengths}) == 1
        else model.model.run
    )
    assert_close([each.cpu().numpy() for each in run(None, feed | pasts, into=into)], expected)
    assert all(room[:, :, held + 2 :].isnan().all() for room in rooms.values())


def test_a_cache_that_another_input_shares_is_not_updated_under_it(build):
    model, feed = build(DECODERS["grouped"]()), step_inputs("grouped", IDS[:, :1], 5)
    past = on(model.model, given := normal(2, KV_HEADS, 6, DEPTH))
    expected = onnxruntime_run(model.source, feed | {"past_key": given, "past_value": given})
    outputs = model.model.run(None, feed | {"past_key": past, "past_value": past}, into={"present_key": past})
    assert_close([each.cpu().numpy() for each in outputs], expected)


def test_a_past_that_is_read_again_is_not_overwritten(build):
    graph = """(float[1,6,4] past, float[1,1,4] x, int64[1] i) => (present, y) {
        present = TensorScatter(past, x, i)  y = Sub(present, past)
    }"""
    model, given = build(parse(graph, 24)).model, normal(1, 6, 4)
    past = on(model, given)
    _, y = model.run(None, {"past": past, "x": given[:, :1], "i": [2]}, into={"present": past})
    assert_close(y[0, 2].cpu().numpy(), given[0, 0] - given[0, 2])


@pytest.mark.parametrize("place", [-1, 39])
def test_a_bad_place_leaves_a_buffer_as_it_was(build, place):
    model, feed = (
        build(DECODERS["scattered"]()).model,
        step_inputs("scattered", IDS[:1], 5) | {"write_indices": [place]},
    )
    pasts = {part: on(model, normal(1, KV_HEADS, 40, DEPTH)) for part in ("key", "value")}
    with pytest.raises(IndexError, match="TensorScatter"):
        model.run(
            None,
            feed | {f"past_{part}": each for part, each in pasts.items()},
            into={f"present_{part}": each for part, each in pasts.items()},
        )
    assert_close(pasts["key"].cpu().numpy(), normal(1, KV_HEADS, 40, DEPTH), tolerance=0)


def test_tensors_that_are_given_again_are_judged_as_they_are_now(two):
    room, x = torch.zeros(3, 600, 4, device=two.device), normal(600, 4)
    y, z = room[0], room[1]
    for given in on(two, x), on(two, x), y, room[2], z, room.view(-1, 4)[300:900]:
        assert two.run(["y"], {"x": given.copy_(on(two, x))}, into={"y": y, "z": z})[0] is y
        assert_close(room[:2].cpu().numpy(), np.stack([x.T.reshape(600, 4), -x]))
    two.run(None, {"x": x}, into={"z": y, "y": z})
    assert_close(y.cpu().numpy(), -x)
    with pytest.raises(ValueError, match="overlap"):
        two.run(None, {"x": x}, into={"z": y, "y": y.view(600, 4)})
    with pytest.raises(TypeError, match="must be float32"):
        two.run(None, {"x": x}, into={"z": y, "y": z.view(torch.int32)})


def test_another_past_is_not_taken_for_the_one_that_was_in_place(build):
    graph = "(float[1,6,4] past, float[1,1,4] x, int64[1] i) => (present) { present = TensorScatter(past, x, i) }"
    model, given = build(parse(graph, 24)).model, normal(1, 6, 4)
    first, second, expected = on(model, given), on(model, -given), -given
    for past in first, first, second:
        model.run(None, {"past": past, "x": given[:, :1], "i": [2]}, into={"present": first})
    expected[:, 2] = given[:, 0]
    assert_close(first.cpu().numpy(), expected)
