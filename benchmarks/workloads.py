"""The models that are raced: built from their configs, with seeded weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import timm
import torch
import transformers
from torch import Tensor, nn

Built = tuple[nn.Module, tuple[Tensor, ...]]


class Flat(nn.Module):
    """Takes and returns flat tensors, as the exporter needs."""

    def __init__(self, function: Callable[..., Any], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*self.parts, *inputs)


def encoder(batch: int, length: int, **config: int) -> Built:
    model = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)
    mask = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    flat = Flat(lambda bert, ids, mask: bert(input_ids=ids, attention_mask=mask).last_hidden_state, model)
    return flat, (torch.randint(model.config.vocab_size, (batch, length)), mask.long())


minilm = partial(encoder, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)


def gpt2(batch: int, length: int) -> Built:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    ids = torch.randint(model.config.vocab_size, (batch, length))
    return Flat(lambda gpt2, ids: gpt2(input_ids=ids, use_cache=False).logits, model), (ids,)


def llama_step(cached: int) -> Built:
    """It has the shape of SmolLM2-135M."""

    def step(llama: Any, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = llama(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True)
    past = (torch.randn(1, 3, cached, 64) for _ in range(2 * config.num_hidden_layers))
    return Flat(step, transformers.LlamaForCausalLM(config)), (torch.randint(config.vocab_size, (1, 1)), *past)


def classifier(name: str, batch: int) -> Built:
    return timm.create_model(name), (torch.randn(batch, 3, 224, 224),)


def detr(side: int) -> Built:
    def detect(model: Any, pixels: Tensor) -> tuple[Tensor, ...]:
        found = model(pixel_values=pixels)
        return *found.logits.softmax(-1)[..., :-1].flatten(1).topk(100), found.pred_boxes

    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model = transformers.DetrForObjectDetection(config)
    for module in model.modules():
        # With no trained statistics to normalize by, the usual gain doubles the variance at each block.
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return Flat(detect, model), (torch.randn(1, 3, side, side),)


def tagger(batch: int, length: int) -> Built:
    recurrence = nn.LSTM(256, 256, num_layers=2, batch_first=True, bidirectional=True)
    parts = nn.Embedding(10000, 256), recurrence, nn.Linear(512, 32)
    flat = Flat(lambda embedding, lstm, head, ids: head(lstm(embedding(ids))[0]), *parts)
    return flat, (torch.randint(10000, (batch, length)),)


def on_gpu(built: Built) -> Built:
    model, inputs = built
    return model.cuda(), tuple(tensor.cuda() for tensor in inputs)


class Workload(NamedTuple):
    title: str
    build: Callable[[], Built]
    dtype: torch.dtype = torch.float16
    peer_mode: str = "default"
    """The mode in which torch.compile is fastest on it."""
    channels_last: bool = False
    """Whether the peer gets its weights and input that way."""

    def seeded(self) -> Built:
        """Exporters drop biases of 0 and gains of 1, so those are perturbed."""
        torch.manual_seed(0)
        model, inputs = self.build()
        for parameter in model.requires_grad_(False).parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        return model.eval().to(self.dtype), tuple(x.to(self.dtype) if x.is_floating_point() else x for x in inputs)


_TUNED = "max-autotune-no-cudagraphs"
_vit, _resnet = partial(classifier, "vit_base_patch16_224"), partial(classifier, "resnet50")

WORKLOADS = {
    "minilm_1x128": Workload("MiniLM-L6, 1 x 128", partial(minilm, 1, 128)),
    "minilm_64x128": Workload("MiniLM-L6, 64 x 128", partial(minilm, 64, 128)),
    "bert_1x128": Workload("BERT-base, 1 x 128", partial(encoder, 1, 128)),
    "bert_32x128": Workload("BERT-base, 32 x 128", partial(encoder, 32, 128)),
    "gpt2_1x128": Workload("GPT-2, 1 x 128", partial(gpt2, 1, 128), peer_mode=_TUNED),
    "gpt2_8x512": Workload("GPT-2, 8 x 512", partial(gpt2, 8, 512)),
    "llama_step": Workload("Llama 135M, one token", partial(llama_step, 256), peer_mode=_TUNED),
    "vit_1": Workload("ViT-B/16, 1", partial(_vit, 1)),
    "vit_32": Workload("ViT-B/16, 32", partial(_vit, 32)),
    "resnet_1": Workload("ResNet-50, 1", partial(_resnet, 1), channels_last=True),
    "resnet_32": Workload("ResNet-50, 32", partial(_resnet, 32), channels_last=True),
    "detr_640": Workload("DETR-R50, 640 x 640", partial(detr, 640), channels_last=True),
    "lstm_1x128": Workload("BiLSTM, 1 x 128", partial(tagger, 1, 128)),
    "lstm_32x128": Workload("BiLSTM, 32 x 128", partial(tagger, 32, 128)),
    "bert_32x128_fp32": Workload("BERT-base, 32 x 128", partial(encoder, 32, 128), torch.float32),
    "resnet_32_fp32": Workload("ResNet-50, 32", partial(_resnet, 32), torch.float32, channels_last=True),
}
