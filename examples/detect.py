"""Feed restored frames to a detector, and print what it finds.

pip install torch transformers timm
python examples/detect.py csi://0        (or 0, rtsp://..., flight.mp4)
"""

import sys

from PIL import Image
from transformers import pipeline

from damenet import Restorer, open_source

detector = pipeline("object-detection", model="facebook/detr-resnet-50")

with Restorer() as restorer, open_source(sys.argv[1]) as source:
    # However slow the detector is, a live source hands over its newest frame next.
    for result in restorer.stream(source):
        frame_rgb = Image.fromarray(result.frame[..., ::-1])
        found = [detection["label"] for detection in detector(frame_rgb, threshold=0.8)]
        print(result.index, f"{result.time:.2f}", result.mode, result.active, found)
