"""The networks that the survey compiles."""

from functools import partial

import transformers

from .networks import (
    LLAMA_1B,
    T5_BASE,
    Build,
    autoencoder,
    classifier,
    conditional_unet,
    diffusion_transformer,
    from_transformers,
    hifi_gan,
    pictures,
    sound,
    text,
    tiny_decoder,
    unconditional_unet,
    whisper_encoder,
)

_CLASSIFIERS = """convnext_tiny convnextv2_tiny efficientnet_b0 tf_efficientnetv2_s mobilenetv3_large_100
    mobilenetv4_conv_medium regnety_032 resnext50_32x4d densenet121 swin_tiny_patch4_window7_224 maxvit_tiny_tf_224
    poolformer_s12 mixer_b16_224 levit_256 ghostnetv2_100 focalnet_tiny_srf resnetv2_50d_gn""".split()
_RESNET = {"backbone_config": transformers.ResNetConfig(out_features=["stage4"])}

ARCHITECTURES: dict[str, Build] = {name: partial(classifier, name, 32) for name in _CLASSIFIERS} | {
    "inception_v3": partial(classifier, "inception_v3", 32, 299),
    "mobilevit_s": partial(classifier, "mobilevit_s", 32, 256),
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
    "whisper": partial(whisper_encoder, 2),
    "wav2vec2": from_transformers("Wav2Vec2ForCTC", sound("input_values", 4, 160_000)),
    "conformer": from_transformers("Wav2Vec2ConformerModel", sound("input_values", 4, 160_000)),
    "spectrogram_transformer": from_transformers("ASTModel", sound("input_values", 4, 1024, 128)),
    "hifi_gan": hifi_gan,
    # Text
    "t5": from_transformers("T5EncoderModel", text(8, 512), **T5_BASE),
    "modernbert": from_transformers("ModernBertModel", text(4, 2048)),
    "deberta": from_transformers("DebertaModel", text(8, 512), relative_attention=True, pos_att_type=["c2p", "p2c"]),
    "mpnet": from_transformers("MPNetModel", text(32, 128)),
    "llama": from_transformers("LlamaModel", text(2, 1024), **LLAMA_1B, use_cache=False),
    # Diffusion
    "vae_decoder": partial(autoencoder, "decoder", 2, 4, 64, 64),
    "vae_encoder": partial(autoencoder, "encoder", 2, 3, 512, 512),
    "tiny_decoder": tiny_decoder,
    "conditional_unet": conditional_unet,
    "unconditional_unet": unconditional_unet,
    "diffusion_transformer": diffusion_transformer,
}
