# DAME-Net as published. docs/paper.md says which values are guesses.
version: 3
profile: paper
data:
  tasks: seen
  frame_hw: [448, 448]
  wide_share: 0.0
  vary_scenes: false
perceiver:
  encoder: clip
  clip_weights: openai
  embedding_width: 512
  crop_size: 224
  crop_count: 1
  thumbnail_size: 224
restorer:
  shell_widths: []
  stage_widths: [24, 48, 96, 48, 24]
  stage_scales: [1, 2, 4, 2, 1]
  stage_windows: [8, 8, 8, 8, 8]
  blocks: 2
  head_width: 24
  expert_ratio: 1.0
  token_width: 256
  spectrum: free
  spectrum_terms: 65
  base: layer
stage1:
  steps: 20000
  batch: 2
  views: 22
  crop_count: 1
  optimizer: adamw
  learning_rate: 2e-5
  warmup_steps: 500
stage2:
  steps: 200000
  batch: 8
  crop_size: 256
  perceiver_crops: 1
  optimizer: adamw
  learning_rate: 2e-4
  warmup_steps: 1000
  average: 0.999
  pixel_loss: l1
