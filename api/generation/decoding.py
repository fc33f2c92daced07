"""The decoding loop. The device is always a step ahead of the token that the host is reading."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..codegen.ir.dtypes import Array
from .prompts import Batch, prompts_of
from .sampler import Sampling

PROMPT_TOKENS = 4096
"""About how many tokens of a batch's prompts one call takes, which bounds its memory."""
LEAST_PROMPT_COLUMNS = 256


def generate(
    model: Any,
    ids: Any,
    max_new_tokens: int = 100,
    *,
    attention_mask: Any = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: int | Iterable[int] | None = (),
) -> Iterator[Array]:
    """Continue the prompts in `ids`, and yield an array with each row's next token.

    `ids` is one prompt, a list of them, or a padded batch with its `attention_mask`. With no `temperature`, `top_k` or
    `top_p`, each token is the likeliest. A row that has given one of the `stop` tokens repeats it until all have.
    """
    if not hasattr(model, "stateful"):
        raise TypeError(
            f"generate needs what `load()` gives in a package of this release or a later one, not {model!r}"
        )
    if (count := operator.index(max_new_tokens)) < 0:
        raise ValueError(f"max_new_tokens must be 0 or more, not {count}")
    prompts, sampling = prompts_of(ids, attention_mask), Sampling.of(temperature, top_k, top_p)
    stops = _stop_tokens(stop)
    decoder = _Decoder(model, prompts, max(map(len, prompts)) + count - 1)
    steps = decoder.steps(sampling, np.random.default_rng(seed), count)
    return _lined_up(steps, decoder.batch.lengths - 1 - decoder.batch.firsts, count, stops)


def _stop_tokens(stop: Any) -> set[int]:
    """From None, one token or several, which may be in an array or a tensor."""
    if stop is None:
        return set()
    plain = stop.tolist() if hasattr(stop, "tolist") else stop
    return {*map(operator.index, plain if isinstance(plain, Iterable) else [plain])}


class _Decoder:
    def __init__(self, model: Any, prompts: Sequence[Array], columns: int) -> None:
        self._model, self._step = model, model.stateful(max(columns, 1), len(prompts))
        self._inputs = {port.name: port for port in self._step.get_inputs()}
        self._ids: Any = self._inputs.get("input_ids") or next(iter(self._inputs.values()), None)
        outputs = self._step.get_outputs()
        self._logits = next((place for place, port in enumerate(outputs) if port.name == "logits"), 0)
        if self._ids is None or "int" not in self._ids.type or len(self._ids.shape) != 2 or not outputs:
            raise ValueError("generate needs a decoder that takes input_ids of shape [batch, length], and gives logits")
        self._logits_type = _element_type(outputs[self._logits])
        self.batch = Batch(prompts, self._step.kinds, self._inputs.keys())
        # An unknown input is refused now, not when iterating.
        self._feed(self.batch.step_places(0), self.batch.ahead + 1)

    def _feed(self, places: Array, columns: int) -> dict[str, Array]:
        """All the inputs but the tokens."""
        ports = (port for port in self._inputs.values() if port is not self._ids)
        return {port.name: _typed(self.batch.input(port.name, port.shape, places, columns), port) for port in ports}

    def _read_prompts(self) -> None:
        """All but the last column, which alone needs logits."""
        rows, ahead = len(self.batch.lengths), self.batch.ahead
        width = 1 if isinstance(self._ids.shape[1], int) else max(PROMPT_TOKENS // rows, LEAST_PROMPT_COLUMNS)
        for start in range(0, ahead, width):
            places = self.batch.prompt_places(start, end := min(start + width, ahead))
            self._step.extend(
                **{self._ids.name: _typed(self.batch.tokens(places), self._ids)}, **self._feed(places, end)
            )

    def steps(self, sampling: Sampling, random: np.random.Generator, count: int) -> Iterator[Array]:
        """The token that each step chooses for each row."""
        from .transfers import Arriving, uploaded  # It imports torch.

        batch, device = self.batch, self._model.device
        total = int(batch.lengths.max()) - 1 - batch.ahead + count
        draws = len(batch.lengths), sampling.tries, 1
        feeds = (
            self._feed(batch.step_places(step), batch.ahead + step + 1)
            | {"uniform": 1 - random.random(draws, np.float32), "forced": batch.forced(step + 1)}
            for step in range(total)
        )
        first = {"ids": _typed(batch.forced(0), self._ids), **sampling.settings}
        ids, *settings = next(uploaded(iter([first]), device)).values()
        self._read_prompts()
        sampler, on_the_way = None, deque[Arriving]()
        try:
            for feed in uploaded(feeds, device):
                uniform, forced = feed.pop("uniform"), feed.pop("forced")
                # A step raises for an earlier one's bad index, so a token is given out only after the next is queued.
                arrived = [on_the_way.popleft().wait()] if len(on_the_way) > 1 else []
                outputs = self._step.enqueue(**{self._ids.name: ids}, **feed)
                logits = outputs[self._logits] if isinstance(outputs, tuple) else outputs
                sampler = sampler or sampling.sampler(
                    self._logits_type, _element_type(self._ids), logits.shape[-1], device
                )
                ids = sampler.enqueue(logits if logits.ndim == 3 else logits[:, None], uniform, forced, *settings)
                on_the_way.append(Arriving(ids))
                yield from arrived
        except GeneratorExit:
            with suppress(IndexError):  # It is that of a step which turned out not to be needed.
                self._model.wait()
            raise
        self._model.wait()
        yield from (each.wait() for each in on_the_way)


def _lined_up(steps: Iterator[Array], delays: Array, count: int, stops: set[int]) -> Iterator[Array]:
    """Each row's first new token together, then its second, and so on. A row's first `delays` steps are its prompt."""
    rows: list[deque[int]] = [deque() for _ in delays]
    ended: dict[int, int] = {}
    for step, tokens in enumerate(steps if count else ()):
        for row, token in enumerate(tokens[:, 0].tolist()):
            if step >= delays[row]:
                rows[row].append(token)
        if all(rows):
            chosen = [ended.get(row, queue.popleft()) for row, queue in enumerate(rows)]
            ended |= {row: token for row, token in enumerate(chosen) if token in stops}
            yield np.array(chosen, np.int64)
            if len(ended) == len(rows):
                return


def _element_type(port: Any) -> int:
    code: int = TensorProto.DataType.Value(port.type.removeprefix("tensor(").removesuffix(")").upper())
    return code


def _typed(array: Array, port: Any) -> Array:
    return array.astype(helper.tensor_dtype_to_np_dtype(_element_type(port)))
