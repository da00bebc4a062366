"""Feed restored frames to a detector, while the same run records and serves the pilot.

pip install torch transformers timm
python examples/detect.py csi://0                     (or 0, rtsp://..., flight.mp4)
python examples/detect.py csi://0 flights/ rtp://192.168.1.10:5600
"""

import sys

from PIL import Image
from transformers import pipeline

from damenet import open_stream

detector = pipeline("object-detection", model="facebook/detr-resnet-50")

with open_stream(sys.argv[1], output=sys.argv[2:]) as stream:
    # However slow the detector is, live outputs keep their rate, and it gets the newest frame next.
    for result in stream:
        frame_rgb = Image.fromarray(result.frame[..., ::-1])
        found = [detection["label"] for detection in detector(frame_rgb, threshold=0.8)]
        print(result.index, f"{result.time:.2f}", result.mode, result.active, found)
