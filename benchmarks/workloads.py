"""The models that are raced, with seeded weights."""

from functools import partial
from typing import NamedTuple

import torch

from .networks import (
    LLAMA_1B,
    SMOLLM_135M,
    T5_BASE,
    Build,
    Built,
    autoencoder,
    classifier,
    conditional_unet,
    detr,
    encoder,
    from_transformers,
    gpt2,
    llama_step,
    minilm,
    tagger,
    text,
    tokens,
    whisper_encoder,
    yolo,
)


def on_gpu(built: Built) -> Built:
    model, inputs = built
    return model.cuda(), tuple(tensor.cuda() for tensor in inputs)


class Workload(NamedTuple):
    title: str
    build: Build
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
_llama_prompt = from_transformers("LlamaModel", tokens(1, 2048), **LLAMA_1B, use_cache=False)

WORKLOADS = {
    "minilm_1x128": Workload("MiniLM-L6, 1 x 128", partial(minilm, 1, 128)),
    "minilm_64x128": Workload("MiniLM-L6, 64 x 128", partial(minilm, 64, 128)),
    "bert_1x128": Workload("BERT-base, 1 x 128", partial(encoder, 1, 128)),
    "bert_32x128": Workload("BERT-base, 32 x 128", partial(encoder, 32, 128)),
    "gpt2_1x128": Workload("GPT-2, 1 x 128", partial(gpt2, 1, 128), peer_mode=_TUNED),
    "gpt2_8x512": Workload("GPT-2, 8 x 512", partial(gpt2, 8, 512)),
    "llama_step": Workload("Llama 135M, one token", partial(llama_step, 1, 256, **SMOLLM_135M), peer_mode=_TUNED),
    "vit_1": Workload("ViT-B/16, 1", partial(_vit, 1)),
    "vit_32": Workload("ViT-B/16, 32", partial(_vit, 32)),
    "resnet_1": Workload("ResNet-50, 1", partial(_resnet, 1), channels_last=True),
    "resnet_32": Workload("ResNet-50, 32", partial(_resnet, 32), channels_last=True),
    "detr_640": Workload("DETR-R50, 640 x 640", partial(detr, 640), channels_last=True),
    "lstm_1x128": Workload("BiLSTM, 1 x 128", partial(tagger, 1, 128)),
    "lstm_32x128": Workload("BiLSTM, 32 x 128", partial(tagger, 32, 128)),
    "vae_decoder": Workload("SD VAE decoder, 1", partial(autoencoder, "decoder", 1, 4, 64, 64), channels_last=True),
    "unet": Workload("SD 1.5 UNet, 2", conditional_unet, channels_last=True),
    "t5_8x512": Workload("T5-base encoder, 8 x 512", from_transformers("T5EncoderModel", text(8, 512), **T5_BASE)),
    "convnext_32": Workload("ConvNeXt-T, 32", partial(classifier, "convnext_tiny", 32), channels_last=True),
    "efficientnet_32": Workload("EfficientNet-B0, 32", partial(classifier, "efficientnet_b0", 32), channels_last=True),
    "yolo_1": Workload("YOLO11s, 1", partial(yolo, 1), channels_last=True),
    "yolo_16": Workload("YOLO11s, 16", partial(yolo, 16), channels_last=True),
    "whisper": Workload("Whisper-small encoder", partial(whisper_encoder, 1)),
    "modernbert": Workload("ModernBERT, 4 x 2,048", from_transformers("ModernBertModel", text(4, 2048))),
    "llama_prompt": Workload("Llama 1B, a prompt of 2,048", _llama_prompt),
    "llama_1x4096": Workload("Llama 1B, a token at 1 x 4,096", partial(llama_step, 1, 4096, **LLAMA_1B)),
    "llama_16x1024": Workload("Llama 1B, a token at 16 x 1,024", partial(llama_step, 16, 1024, **LLAMA_1B)),
    "bert_32x128_fp32": Workload("BERT-base, 32 x 128", partial(encoder, 32, 128), torch.float32),
    "resnet_32_fp32": Workload("ResNet-50, 32", partial(_resnet, 32), torch.float32, channels_last=True),
}
