# A short, gentle run on your own photos, flight video or pairs. Start it with --init shipped.
extends: edge-all
seed: 2
validate_steps: 250
stage1:
  steps: 300
  learning_rate: 3e-4
stage2:
  steps: 1500
  learning_rate: 4e-4
