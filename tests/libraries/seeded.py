"""`python seeded.py FAMILY PATH` exports a small model with seeded weights, by its library's own exporter."""

import sys

import torch


def export_yolo(path):
    """Its norms take their statistics from a picture, so that the picture decides what is found."""
    import cv2
    from ultralytics import ASSETS, YOLO
    from ultralytics.data.augment import LetterBox

    model = YOLO("yolo11n.yaml")
    picture = LetterBox(160)(image=cv2.imread(str(ASSETS / "bus.jpg")))[..., ::-1].copy()
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.weight, 0.3)
    model.model.train()(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255)
    model.model.eval()
    model.save(path)
    YOLO(path).export(format="onnx", imgsz=160, simplify=False)


def export_transformer(family, path):
    import transformers
    from optimum.exporters.onnx import onnx_export_from_model

    match family:
        case "whisper":
            sizes = {
                f"{part}_{name}": size
                for part in ("encoder", "decoder")
                for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 64))
            }
            tokens = {
                "vocab_size": 99,
                "pad_token_id": 0,
                "bos_token_id": 1,
                "eos_token_id": 2,
                "decoder_start_token_id": 1,
            }
            config = transformers.WhisperConfig(d_model=32, init_std=0.3, begin_suppress_tokens=None, **sizes, **tokens)
            model, task = transformers.WhisperForConditionalGeneration(config), "automatic-speech-recognition"
        case "t5":
            config = transformers.T5Config(99, 32, 16, 64, 2, num_heads=2, decoder_start_token_id=0)
            model, task = transformers.T5ForConditionalGeneration(config), "text2text-generation"
        case "llama":
            config = transformers.LlamaConfig(99, 64, 64, 2, 4, 2, initializer_range=0.3, pad_token_id=0)
            model, task = transformers.LlamaForCausalLM(config), "text-generation"
    onnx_export_from_model(model.eval(), path, task=f"{task}-with-past", do_validation=False)


if __name__ == "__main__":
    torch.manual_seed(0)
    export_yolo(sys.argv[2]) if sys.argv[1] == "yolo" else export_transformer(*sys.argv[1:])
