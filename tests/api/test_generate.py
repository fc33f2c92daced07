"""`generate` gives the tokens that a plain loop over onnxruntime gives, and samples as it says."""

import numpy as np
import pytest
import torch

import onnx2triton
from onnx2triton.generation import decoding
from support import normal, parse
from support.decoders import DECODERS, POSITIONS, VOCABULARY, whole_logits

PROMPTS = [[7, 3, 9, 1, 4, 30, 22], [5], [11, 8, 2]]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("ONNX2TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "samplers"))


def greedy(kind, prompt, count):
    text = [*prompt]
    for _ in range(count):
        text.append(int(whole_logits(kind, np.array([text]))[0, -1].argmax()))
    return text[len(prompt) :]


def generated(model, *args, **kwargs):
    return np.array([*onnx2triton.generate(model.model, *args, **kwargs)]).T.tolist()


@pytest.mark.parametrize("kind", DECODERS)
def test_each_prompt_of_a_batch_goes_on_as_it_would_alone(build, monkeypatch, kind):
    monkeypatch.setattr(decoding, "PROMPT_TOKENS", 12)
    monkeypatch.setattr(decoding, "LEAST_PROMPT_COLUMNS", 1)
    assert generated(build(DECODERS[kind]()), PROMPTS, 5) == [greedy(kind, prompt, 5) for prompt in PROMPTS]


def test_prompts_may_be_single_or_padded_on_either_side(build):
    model, expected = build(DECODERS["grouped"]()), [greedy("grouped", prompt, 2) for prompt in ([5], [11, 8])]
    assert generated(model, np.array([5]), max_new_tokens=2) == expected[:1]
    assert generated(model, torch.tensor([[0, 5], [11, 8]]), 2, attention_mask=[[0, 1], [1, 1]]) == expected
    assert generated(model, [[5, 0], [11, 8]], 2, attention_mask=np.array([[1, 0], [1, 1]])) == expected
    assert generated(model, [5], 0) == []


def test_a_row_repeats_its_stop_token_until_all_have_stopped(build):
    first, second = (greedy("growing", prompt, 8) for prompt in PROMPTS[:2])
    stops = {first[0], second[3]}
    ends = [next(place for place, token in enumerate(row) if token in stops) for row in (first, second)]
    expected = [
        [row[min(place, end)] for place in range(max(ends) + 1)] for row, end in zip((first, second), ends, strict=True)
    ]
    assert ends[0] != ends[1]
    assert generated(build(DECODERS["growing"]()), PROMPTS[:2], 8, stop=stops) == expected


def test_no_token_follows_from_a_position_that_the_model_lacks(build):
    model, tokens = build(DECODERS["growing"]()), []
    with pytest.raises(IndexError, match="Gather"):
        tokens.extend(onnx2triton.generate(model.model, [1] * (POSITIONS - 1), 9))
    assert len(tokens) <= 2
    assert generated(model, [5], 1) == [greedy("growing", [5], 1)]


SHARES = np.array([0.05, 0.4, 0, 0.15, 0.3, 0.1])


def model_of_shares(build, shares):
    """Its logits are always the same."""
    graph = """(int32[b,s] input_ids, float[b,1] state) => (logits, stateN) {
        stateN = Identity(state)  rows = Mul(input_ids, none)  logits = Gather(table, rows)
    }"""
    with np.errstate(divide="ignore"):
        return build(parse(graph, table=np.log(shares[None]).astype(np.float16), none=np.int32(0)))


@pytest.fixture
def die(build):
    return model_of_shares(build, SHARES)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"top_k": 3}, SHARES * (SHARES >= 0.15)),
        ({"top_k": 100}, SHARES),
        ({"top_p": 0.6}, SHARES * (SHARES >= 0.3)),
        ({"top_p": 0.2}, SHARES == 0.4),
        ({"temperature": 2, "top_p": 0.8}, SHARES**0.5 * (SHARES >= 0.1)),
        ({"top_p": 0.01}, SHARES == 0.4),
        ({"temperature": 2, "top_k": 4, "top_p": 0.7}, SHARES**0.5 * (SHARES >= 0.15)),
        ({"temperature": 0, "top_k": 3}, SHARES == 0.4),
    ],
    ids=str,
)
def test_tokens_are_drawn_with_their_probabilities(die, options, weights):
    counts = np.bincount(np.ravel(generated(die, [[0]] * 40, 20, seed=1, **options)), minlength=len(SHARES))
    expected = 800 * weights / weights.sum()
    assert not counts[expected == 0].any()
    # With 4 degrees of freedom or fewer, a fair sampler exceeds this chi-square once in 20,000 seeds.
    assert (((counts - expected) ** 2)[expected > 0] / expected[expected > 0]).sum() < 25


@pytest.mark.parametrize("options", [{"top_p": 0.5}, {"top_p": 0.5, "top_k": 7}], ids=["rejecting", "sorting"])
def test_a_nucleus_that_ends_in_a_tie_keeps_the_earlier_tokens(build, options):
    model = model_of_shares(build, np.array([0, 0.14, 0.14, 0.3, 0.14, 0.14, 0.14]))
    assert {*np.ravel(generated(model, [[0]] * 20, 5, seed=1, **options))} == {1, 2, 3}


def test_a_seed_repeats_its_tokens(die):
    first, again, other = (generated(die, [0], 20, temperature=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("ids", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one token"),
        ([[1], []], {}, ValueError, "at least one token"),
        ([-1], {}, ValueError, "negative"),
        ([1.5], {}, TypeError, "must be integers"),
        ("text", {}, TypeError, "must be integers"),
        ([1], {"attention_mask": [1, 1]}, ValueError, "shape of ids"),
        ([1], {"temperature": -1}, ValueError, "temperature"),
        ([1], {"top_k": 1.5}, ValueError, "top_k"),
        ([1], {"top_p": 0}, ValueError, "top_p"),
        ([1], {"max_new_tokens": -1}, ValueError, "max_new_tokens"),
    ],
)
def test_bad_arguments_are_refused_at_once(ids, options, error, message):
    class Unused:
        stateful = None

    with pytest.raises(error, match=message):
        onnx2triton.generate(Unused(), ids, **options)


def test_a_token_that_the_model_lacks_is_an_error(build):
    with pytest.raises(IndexError, match=f"index {VOCABULARY} is out of range"):
        generated(build(DECODERS["grouped"]()), [1, VOCABULARY], 3)


def test_an_input_that_it_cannot_make_is_named(build):
    graph = """(int64[b,s] input_ids, float[b,1] style, float[b,1] state) => (logits, stateN) {
        stateN = Add(state, style)  logits = Cast<to=1>(input_ids)
    }"""
    with pytest.raises(ValueError, match="does not know what to give the input 'style'"):
        onnx2triton.generate(build(graph).model, [1])


def test_a_file_that_cannot_be_told_of_padding_gets_none(build):
    graph = """(int64[b,s] input_ids, float[b,p,50] past) => (logits, present) {
        new = Gather(table, input_ids)  present = Concat<axis=1>(past, new)  logits = ReduceSum(present, along)
    }"""
    model = build(parse(graph, table=normal(50, 50), along=[1]))
    assert generated(model, PROMPTS, 4, stop=None) == [generated(model, prompt, 4)[0] for prompt in PROMPTS]
