"""Find the objects in a picture with DETR, and draw their boxes on it.

It needs transformers, onnxscript and pillow, and scikit-image for the sample picture.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from exporting import exported
from PIL import Image, ImageDraw, ImageOps

from onnx2triton import InferenceSession

REPOSITORY = "facebook/detr-resnet-50"
MIN_SCORE = 0.7

# The checkpoint names its backbone's weights as timm does. Renamed, they fit transformers' own ResNet, with no timm.
PARTS = {"conv": "convolution", "bn": "normalization"}
BACKBONE_NAMES = {rf"model\.{old}1\.": f"model.embedder.embedder.{new}." for old, new in PARTS.items()} | {
    rf"layer{stage + 1}\.(\d+)\.{old}\.": rf"encoder.stages.{stage}.layers.\1.{new}."
    for stage in range(4)
    for place, (short, part) in enumerate(PARTS.items())
    for old, new in [
        (f"downsample.{place}", f"shortcut.{part}"),
        *((f"{short}{n + 1}", f"layer.{n}.{part}") for n in range(3)),
    ]
}


class Detection(NamedTuple):
    label: str
    score: float
    box: list[float]
    """Left, top, right and bottom, in the picture's pixels."""


class Detector(torch.nn.Module):
    """Pictures in; for each of 100 candidates, its likeliest label, that label's score and its corners out."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.DetrConfig.from_pretrained(REPOSITORY)
        config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
        self.detr = transformers.DetrForObjectDetection.from_pretrained(
            REPOSITORY, config=config, key_mapping=BACKBONE_NAMES
        )

    def forward(self, pixel_values: torch.Tensor) -> tuple[Any, ...]:
        found = self.detr(pixel_values=pixel_values)
        scores, labels = found.logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
        centres, sizes = found.pred_boxes.split(2, -1)
        return labels, scores, torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def export() -> torch.onnx.ONNXProgram | None:
    return torch.onnx.export(
        Detector().eval(),
        (torch.zeros(2, 3, 320, 480),),
        output_names=["labels", "scores", "boxes"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        verbose=False,
    )


def detect(session: InferenceSession, picture: Image.Image, size: int) -> list[Detection]:
    """The objects, surest first."""
    processor = transformers.AutoImageProcessor.from_pretrained(REPOSITORY)
    pixels = processor(picture, size={"shortest_edge": size, "longest_edge": 2 * size}, return_tensors="np")
    (labels,), (scores,), (boxes,) = session.run(None, {"pixel_values": pixels["pixel_values"]})
    names = transformers.DetrConfig.from_pretrained(REPOSITORY).id2label
    boxes = boxes * [picture.width, picture.height, picture.width, picture.height]
    kept = [index for index in (-scores).argsort() if scores[index] >= MIN_SCORE]
    return [Detection(names[labels[index]], float(scores[index]), boxes[index].tolist()) for index in kept]


def sample_picture() -> Image.Image:
    import skimage.data

    return Image.fromarray(skimage.data.coffee())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="default: a photograph of a cup of coffee")
    parser.add_argument("-o", "--output", type=Path, default="objects.png", help="default: %(default)s")
    parser.add_argument("--size", type=int, default=800, help="the shorter side as DETR sees it (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        picture = ImageOps.exif_transpose(Image.open(arguments.picture)) if arguments.picture else sample_picture()
    except OSError as error:
        parser.error(str(error))
    picture = picture.convert("RGB")
    found = detect(InferenceSession(exported("detr-resnet-50", export)), picture, arguments.size)
    pen = ImageDraw.Draw(picture)
    for label, score, box in found:
        print(f"{score:.2f}  {label}  {[round(edge) for edge in box]}")
        pen.rectangle(box, outline="lime", width=3)
        pen.text(
            (box[0] + 6, box[1] + 4), f"{label} {score:.2f}", "lime", font_size=16, stroke_width=2, stroke_fill="black"
        )
    picture.save(arguments.output)
    print(f"Wrote {arguments.output}.")


if __name__ == "__main__":
    main()
