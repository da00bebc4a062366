# Settings for `damenet stream --config`. Each key is a flag: see docs/streaming.md.
version: 1

camera: csi://0
size: 1280x720
fps: 30

model: /opt/damenet/bundle
# factor: {snow: off}           # see docs/controls.md
# protect: [[0, 0, 1280, 40]]   # the camera's own text

output:
  - /var/lib/damenet/
  # - rtp://192.168.1.10:5600   # the ground station
raw-output: /var/lib/damenet/
segment-seconds: 60
max-disk-gb: 20
telemetry: /var/lib/damenet/telemetry.jsonl

# mavlink: /dev/ttyTHS1,921600  # the autopilot; or udpout:192.168.1.10:14550, the ground station
# preview: 127.0.0.1:8080
