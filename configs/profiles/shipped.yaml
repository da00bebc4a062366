# The on-board model, and the one recipe that trains all of it.
version: 3
profile: edge
seed: 4
data:
  tasks: all
  frame_hw: [224, 320]
  wide_share: 0.4
  camera_share: 0.45
  vary_scenes: true
  emphasis: {rain: 1.7, snow: 1.3, haze: 0.7, low_light: 0.8, over_exposure: 0.6, blur: 2.4, noise: 2.6, artifact: 1.9}
perceiver:
  encoder: compact
  embedding_width: 128
  crop_size: 64
  crop_count: 12
  watcher: true
  gauge: true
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
  curve: local
  frame_filter: true
  video: true
video:
  smoothing: true
stage1:
  steps: 16000
  batch: 7
  views: 4
  crop_count: 4
  optimizer: muon
  learning_rate: 2e-3
  decay_share: 0.9
  average: 0.99
  strength_weight: 1.0
  false_haze_weight: 4.0
watcher_stage:
  steps: 3000
  batch: 12
  optimizer: muon
  learning_rate: 3e-3
  decay_share: 0.8
  average: 0.99
tone_stage:
  steps: 24000
  batch: 48
  optimizer: muon
  learning_rate: 2.5e-3
  weight_decay: 0.05
  decay_share: 0.8
filter_stage:
  steps: 4200
  batch: 24
  optimizer: muon
  learning_rate: 3e-3
  decay_share: 0.8
video_stage:
  steps: 100000
  batch: 16
  optimizer: muon
  learning_rate: 4e-3
  decay_share: 0.7
stage2:
  steps: 23000
  batch: 7
  crops: 2
  crop_size: 96
  perceiver_crops: 6
  optimizer: muon
  learning_rate: 2.2e-3
  decay_share: 0.85
  pixel_loss: log_mse
  frequency_weight: 0.15
  predicted_masks: 0.25
  kept_share: 0.15
  hold_base: true
