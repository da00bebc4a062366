# The paper's perceiver on a frozen CLIP, small enough for a CPU. It trains no restorer.
extends: paper
validate_steps: 10000
data:
  wide_share: 0.3
  camera_share: 0.45
  vary_scenes: true
stage1:
  steps: 1500
  cached_steps: 100
  batch: 4
  views: 4
  learning_rate: 1e-3
  warmup_steps: 100
  weight_decay: 0.1
  average: 0.99
stage2:
  steps: 0
