# The on-board model, trained on clean frames and the 21 seen tasks.
version: 1
profile: edge
data:
  tasks: seen
  frame_hw: [288, 416]
  wide_share: 0.5
  vary_scenes: true
perceiver:
  encoder: compact
  embedding_width: 128
  crop_size: 64
  crop_count: 12
restorer:
  shell_widths: [32, 48]
  stage_widths: [48, 64, 64, 64, 48]
  stage_scales: [1, 2, 2, 2, 1]
  stage_windows: [4, 2, 2, 2, 4]
  blocks: 1
  head_width: 16
  expert_ratio: 0.25
  token_width: 96
  spectrum: cosine
  spectrum_terms: 3
  base: tone
stage1:
  steps: 1500
  batch: 4
  views: 8
  crop_count: 4
  optimizer: muon
  learning_rate: 3e-3
  average: 0.98
  strength_weight: 1.0
stage2:
  steps: 3000
  batch: 12
  crop_size: 64
  perceiver_crops: 6
  optimizer: muon
  learning_rate: 3.5e-3
  average: 0.99
  pixel_loss: log_mse
  overview_weight: 1.0
  predicted_masks: 0.25
