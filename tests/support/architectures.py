"""Small seeded versions of common architectures, with inputs at several shapes, for torch's two exporters."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import nn

VOCABULARY, WIDTH, HEADS, LAYERS = 120, 48, 4, 2
_TEXT = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": LAYERS}
_RESNET = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]}


class Architecture(NamedTuple):
    module: Callable[[], nn.Module]
    axes: dict[str, dict[int, str]]
    """The names of each input's dynamic axes."""
    inputs: Callable[..., tuple]
    sizes: list[tuple]
    """Arguments for `inputs`. The model is exported at the first."""
    attentions: int = 0

    def feeds(self):
        torch.manual_seed(1)
        return [[tensor.numpy() for tensor in self.inputs(*size)] for size in self.sizes]

    def export(self, path, *, dynamo):
        torch.manual_seed(0)
        module = self.module().eval().requires_grad_(False)
        # Faults would hide behind biases of 0, gains of 1, and weights so small that attention is uniform.
        for tensor in filter(torch.is_floating_point, module.state_dict().values()):
            noise = torch.randn_like(tensor)
            tensor.copy_(tensor + 0.1 * noise if tensor.ndim == 1 else noise / tensor[0].numel() ** 0.5)
        if dynamo:
            dims = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in self.axes.values())
            dynamic = {"dynamic_shapes": (dims,), "external_data": False}
        else:
            dynamic = {"dynamic_axes": self.axes}
        example = self.inputs(*self.sizes[0])
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(module, example, path, input_names=list(self.axes), dynamo=dynamo, **dynamic)
        return path


class Flat(nn.Module):
    """Takes and returns flat tensors, as exporters need."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def _tokens(batch, length, past=0):
    """Ids, and a mask that hides the start of every other row."""
    mask = torch.ones(batch, past + length, dtype=torch.int64)
    mask[1::2, : (past + length) // 3] = 0
    return torch.randint(VOCABULARY, (batch, length)), mask


def _picture(batch, height, width):
    return (torch.randn(batch, 3, height, width),)


_TOKENS = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}}
_PICTURE = {"pixels": {0: "batch", 2: "height", 3: "width"}}


def _bert():
    model = transformers.BertModel(transformers.BertConfig(**_TEXT, intermediate_size=96))
    return Flat(lambda bert, ids, mask: bert(input_ids=ids, attention_mask=mask, return_dict=False), model)


def _decode(model, ids, mask, *past):
    cache = transformers.DynamicCache()
    for layer in range(LAYERS):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _decoder(model, key_heads):
    def inputs(batch, length, past):
        cache = (torch.randn(batch, key_heads, past, WIDTH // HEADS) for _ in range(2 * LAYERS))
        return *_tokens(batch, length, past), *cache

    axes = _TOKENS | {"mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{layer}.{kind}": {0: "batch", 2: "past"} for layer in range(LAYERS) for kind in ("key", "value")}
    return Architecture(lambda: Flat(_decode, model()), axes, inputs, [(2, 5, 3), (1, 7, 0), (3, 1, 20)], LAYERS)


def _gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**_TEXT, bos_token_id=0, eos_token_id=0))


def _llama():
    config = transformers.LlamaConfig(**_TEXT, num_key_value_heads=2, intermediate_size=80)
    return transformers.LlamaForCausalLM(config)


def _t5():
    def translate(model, ids, mask, answer):
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits

    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=WIDTH, d_kv=12, d_ff=80, num_layers=1, num_heads=HEADS
    )
    return Flat(translate, transformers.T5ForConditionalGeneration(config))


def _vit():
    config = transformers.ViTConfig(**_TEXT, intermediate_size=96, image_size=32, patch_size=8)
    return Flat(lambda vit, pixels: vit(pixels).logits, transformers.ViTForImageClassification(config))


def _resnet():
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**_RESNET, num_labels=10))
    return Flat(lambda resnet, pixels: resnet(pixels).logits, model)


def _detr():
    def detect(model, pixels):
        found = model(pixel_values=pixels)
        scores, places = found.logits.softmax(-1)[..., :-1].flatten(1).topk(5)
        return scores, places % 6, found.pred_boxes.gather(1, (places // 6)[..., None].expand(-1, -1, 4))

    sizes = {"layers": 1, "attention_heads": HEADS, "ffn_dim": 64}
    stacks = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
    backbone = transformers.ResNetConfig(**_RESNET, out_features=["stage2"])
    config = transformers.DetrConfig(backbone_config=backbone, d_model=WIDTH, num_queries=12, num_labels=6, **stacks)
    return Flat(detect, transformers.DetrForObjectDetection(config))


class _Suppress(torch.autograd.Function):
    """NonMaxSuppression, for the older exporter. Only the shape of what it returns matters."""

    @staticmethod
    def forward(context, boxes, *others):
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, *inputs):
        return graph.op("NonMaxSuppression", *inputs, center_point_box_i=1)


def _suppress(*inputs):
    if torch.jit.is_tracing():
        return _Suppress.apply(*inputs)
    shape = (inputs[0].shape[1], 3)
    return torch.onnx.ops.symbolic(
        "::NonMaxSuppression", inputs, {"center_point_box": 1}, dtype=torch.int64, shape=shape
    )


def _yolo():
    def block(before, after, kernel, stride):
        conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(after), nn.SiLU())

    def decoded(raw, stride):
        rows, cols = torch.meshgrid(torch.arange(raw.shape[2]), torch.arange(raw.shape[3]), indexing="ij")
        offsets, sides, scores = raw.flatten(2).sigmoid().split([2, 2, 3], 1)
        centres = offsets + torch.stack([cols, rows]).flatten(1)
        return torch.cat([centres * stride, 4 * sides * stride, scores], 1)

    def detect(stem, down, mix, fine_head, coarse_head, pixels, least_score):
        fine = stem(pixels)
        kept, changed = down(fine).chunk(2, 1)
        coarse = torch.cat([kept, changed + mix(changed), nn.functional.max_pool2d(changed, 5, 1, 2)], 1)
        fine = torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2.0)], 1)
        found = torch.cat([decoded(fine_head(fine), 4), decoded(coarse_head(coarse), 8)], 2)
        boxes, scores = found[:, :4].transpose(1, 2), found[:, 4:]
        image, kind, box = _suppress(boxes, scores, torch.tensor([4]), torch.tensor([0.3]), least_score).unbind(1)
        return boxes[image, box], scores[image, kind, box], kind

    stem = nn.Sequential(block(3, 8, 3, 2), block(8, 16, 3, 2))
    return Flat(detect, stem, block(16, 32, 3, 2), block(16, 16, 3, 1), nn.Conv2d(64, 7, 1), nn.Conv2d(48, 7, 1))


def _tagger(cell, **options):
    def tag(embedding, recurrence, head, ids):
        return head(recurrence(embedding(ids))[0])

    def module():
        recurrence = cell(WIDTH, 40, batch_first=True, **options)
        return Flat(tag, nn.Embedding(VOCABULARY, WIDTH), recurrence, nn.Linear(40 * (1 + recurrence.bidirectional), 9))

    return Architecture(
        module, {"ids": _TOKENS["ids"]}, lambda *size: _tokens(*size)[:1], [(2, 6), (5, 6), (1, 1), (3, 21)]
    )


ARCHITECTURES = {
    "bert": Architecture(_bert, _TOKENS, _tokens, [(2, 9), (1, 1), (3, 70)], LAYERS),
    "gpt2": _decoder(_gpt2, HEADS),
    "llama": _decoder(_llama, 2),
    "t5": Architecture(
        _t5,
        _TOKENS | {"answer": {0: "batch", 1: "answer_length"}},
        lambda batch, length, answer: (*_tokens(batch, length), _tokens(batch, answer)[0]),
        [(2, 9, 4), (1, 40, 1)],
        attentions=3,
    ),
    "vit": Architecture(_vit, {"pixels": {0: "batch"}}, _picture, [(2, 32, 32), (1, 32, 32)], LAYERS),
    "resnet": Architecture(_resnet, _PICTURE, _picture, [(2, 64, 48), (1, 37, 50)]),
    "detr": Architecture(_detr, _PICTURE, _picture, [(2, 64, 48), (1, 37, 50)], attentions=3),
    "yolo": Architecture(
        _yolo,
        _PICTURE | {"least_score": {}},
        lambda *size: (*_picture(*size[:3]), torch.tensor(size[3:])),
        [(2, 64, 48, 0.5), (1, 32, 40, 0.5), (1, 32, 40, 1.0)],
    ),
    "lstm": _tagger(nn.LSTM, num_layers=2, bidirectional=True),
    "gru": _tagger(nn.GRU),
}
