"""Continue a text with GPT-2. Its keys and values stay on the GPU from one token to the next, as torch tensors.

It needs transformers and onnxscript.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from exporting import exported

from onnx2triton import InferenceSession

REPOSITORY = "openai-community/gpt2"
LAYERS, HEADS, HEAD_SIZE, MAX_TOKENS = 12, 12, 64, 1024
CACHED = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class Step(torch.nn.Module):
    """New tokens and the cache in; the next token's logits and the longer cache out."""

    def __init__(self) -> None:
        super().__init__()
        self.gpt2 = transformers.GPT2LMHeadModel.from_pretrained(REPOSITORY)

    def forward(self, input_ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.gpt2(input_ids=input_ids, past_key_values=cache, logits_to_keep=1).logits
        return logits[:, -1], *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export() -> torch.onnx.ONNXProgram | None:
    return torch.onnx.export(
        Step().eval(),
        (torch.zeros(2, 3, dtype=torch.int64), [torch.zeros(2, HEADS, 5, HEAD_SIZE) for _ in CACHED]),
        input_names=["input_ids", *(f"past.{name}" for name in CACHED)],
        output_names=["logits", *(f"present.{name}" for name in CACHED)],
        dynamic_shapes=({0: "batch", 1: "new"}, [{0: "batch", 2: "past"} for _ in CACHED]),
        verbose=False,
    )


def generate(session: InferenceSession, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token, `count` times over. One package serves the prompt and every length of the cache."""
    ids = torch.tensor([prompt], device=session.device)
    cache = [torch.empty(1, HEADS, 0, HEAD_SIZE, device=session.device) for _ in CACHED]
    for _ in range(count):
        past = {f"past.{name}": tensor for name, tensor in zip(CACHED, cache, strict=True)}
        logits, *cache = session.run(None, {"input_ids": ids, **past})
        ids = logits.argmax(-1, keepdim=True)
        yield int(ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper climbed the stairs and")
    parser.add_argument("--tokens", type=int, default=20, help="the most tokens to add (default: %(default)s)")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer.encode(arguments.prompt) or [tokenizer.bos_token_id]
    if len(prompt) + arguments.tokens > MAX_TOKENS:
        parser.error(f"GPT-2 takes {MAX_TOKENS} tokens in all, and the prompt has {len(prompt)}")
    session = InferenceSession(exported("gpt2", export))
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    streamer.put(torch.tensor(prompt))
    for token in generate(session, prompt, arguments.tokens):
        if token == tokenizer.eos_token_id:
            break
        streamer.put(torch.tensor([token]))
    streamer.end()


if __name__ == "__main__":
    main()
