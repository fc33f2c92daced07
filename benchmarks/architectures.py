"""The networks that the survey compiles: at full size, built from their configs, with seeded weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import timm
import torch
import transformers
from torch import Tensor

from .workloads import Built, Flat

Build = Callable[[], Built]


def from_timm(name: str, side: int = 224) -> Build:
    return lambda: (timm.create_model(name), (torch.randn(32, 3, side, side),))


def from_transformers(name: str, inputs: Callable[[], dict[str, Tensor]], **config: Any) -> Build:
    def build() -> Built:
        kind, given = getattr(transformers, name), inputs()

        def first_output(model: Any, *tensors: Tensor) -> Tensor:
            result: Tensor = model(**dict(zip(given, tensors, strict=True)))[0]
            return result

        return Flat(first_output, kind(kind.config_class(**config))), tuple(given.values())

    return build


def pictures(batch: int, side: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {"pixel_values": torch.randn(batch, 3, side, side)}


def text(batch: int, length: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {
        "input_ids": torch.randint(999, (batch, length)),
        "attention_mask": torch.ones(batch, length).long(),
    }


def sound(name: str, *shape: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {name: torch.randn(shape)}


def whisper_encoder() -> Built:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    model = transformers.WhisperModel(transformers.WhisperConfig(**sizes, decoder_layers=0))
    return Flat(lambda encoder, features: encoder(features)[0], model.encoder), (torch.randn(2, 80, 3000),)


def hifi_gan() -> Built:
    return transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig()), (torch.randn(2, 500, 80),)


def autoencoder(half: str, *shape: int) -> Built:
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    model = diffusers.AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2)
    return getattr(model, half), (torch.randn(shape),)


def tiny_decoder() -> Built:
    return diffusers.AutoencoderTiny().decoder, (torch.randn(2, 4, 64, 64),)


def conditional_unet() -> Built:
    model = diffusers.UNet2DConditionModel(cross_attention_dim=768)
    inputs = torch.randn(2, 4, 64, 64), torch.rand(2) * 999, torch.randn(2, 77, 768)
    return Flat(lambda unet, *given: unet(*given).sample, model), inputs


def unconditional_unet() -> Built:
    inputs = torch.randn(2, 3, 64, 64), torch.rand(2) * 999
    return Flat(lambda unet, *given: unet(*given).sample, diffusers.UNet2DModel()), inputs


def diffusion_transformer() -> Built:
    model = diffusers.DiTTransformer2DModel(num_layers=12, num_attention_heads=12, attention_head_dim=64)
    inputs = torch.randn(8, 4, 32, 32), torch.randint(999, (8,)), torch.randint(999, (8,))
    return Flat(lambda dit, *given: dit(*given).sample, model), inputs


_CLASSIFIERS = """convnext_tiny convnextv2_tiny efficientnet_b0 tf_efficientnetv2_s mobilenetv3_large_100
    mobilenetv4_conv_medium regnety_032 resnext50_32x4d densenet121 swin_tiny_patch4_window7_224 maxvit_tiny_tf_224
    poolformer_s12 mixer_b16_224 levit_256 ghostnetv2_100 focalnet_tiny_srf resnetv2_50d_gn""".split()
_T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
_LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
_RESNET = {"backbone_config": transformers.ResNetConfig(out_features=["stage4"])}

ARCHITECTURES: dict[str, Build] = {name: from_timm(name) for name in _CLASSIFIERS} | {
    "inception_v3": from_timm("inception_v3", 299),
    "mobilevit_s": from_timm("mobilevit_s", 256),
    "dinov2": from_transformers("Dinov2Model", pictures(16, 224)),
    # Detection
    "conditional_detr": from_transformers("ConditionalDetrForObjectDetection", pictures(2, 640), **_RESNET),
    "rt_detr": from_transformers("RTDetrForObjectDetection", pictures(2, 640)),
    "yolos": from_transformers("YolosForObjectDetection", pictures(2, 512), image_size=(512, 512)),
    # Segmentation and depth
    "segformer": from_transformers("SegformerForSemanticSegmentation", pictures(8, 512), num_labels=150),
    "deeplab": from_transformers(
        "MobileNetV2ForSemanticSegmentation", pictures(8, 513), num_labels=21, output_stride=8
    ),
    "depth_anything": from_transformers("DepthAnythingForDepthEstimation", pictures(2, 518)),
    "glpn": from_transformers("GLPNForDepthEstimation", pictures(2, 512)),
    # Super-resolution
    "swin2sr": from_transformers("Swin2SRForImageSuperResolution", pictures(2, 64), depths=[6] * 2, num_heads=[6] * 2),
    # Speech
    "whisper": whisper_encoder,
    "wav2vec2": from_transformers("Wav2Vec2ForCTC", sound("input_values", 4, 160_000)),
    "conformer": from_transformers("Wav2Vec2ConformerModel", sound("input_values", 4, 160_000)),
    "spectrogram_transformer": from_transformers("ASTModel", sound("input_values", 4, 1024, 128)),
    "hifi_gan": hifi_gan,
    # Text
    "t5": from_transformers("T5EncoderModel", text(8, 512), **_T5_BASE),
    "modernbert": from_transformers("ModernBertModel", text(4, 2048)),
    "deberta": from_transformers("DebertaModel", text(8, 512), relative_attention=True, pos_att_type=["c2p", "p2c"]),
    "mpnet": from_transformers("MPNetModel", text(32, 128)),
    "llama": from_transformers("LlamaModel", text(2, 1024), **_LLAMA_1B, use_cache=False),
    # Diffusion
    "vae_decoder": partial(autoencoder, "decoder", 2, 4, 64, 64),
    "vae_encoder": partial(autoencoder, "encoder", 2, 3, 512, 512),
    "tiny_decoder": tiny_decoder,
    "conditional_unet": conditional_unet,
    "unconditional_unet": unconditional_unet,
    "diffusion_transformer": diffusion_transformer,
}
