import pickle
import sys
from pathlib import Path

from ultralytics import ASSETS, YOLO

model = YOLO(sys.argv[1])
# Seeded weights find nothing at the usual threshold.
(result,) = model.predict(ASSETS / "bus.jpg", imgsz=160, conf=1e-6, max_det=5)
boxes = result.boxes.cpu().numpy()
found = {"boxes": boxes.xyxy, "scores": boxes.conf, "classes": boxes.cls, "binds": model.predictor.model.use_io_binding}
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
