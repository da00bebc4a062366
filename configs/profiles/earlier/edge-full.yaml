# Phase three of the shipped model: the base branch gains a haze map and a frame filter.
# Start it with --init.
extends: edge-all
seed: 3
data:
  wide_share: 0.35
  emphasis:
    rain: 1.7
    snow: 1.3
    haze: 0.7
    low_light: 0.8
    over_exposure: 0.6
    noise: 2.6
    artifact: 1.9
restorer:
  haze_map: true
  frame_filter: true
stage1:
  steps: 3000
  learning_rate: 2e-3
  decay_share: 0.9
tone_stage:
  steps: 8800
  batch: 48
  optimizer: muon
  learning_rate: 3e-3
  weight_decay: 0.05
  decay_share: 0.8
filter_stage:
  steps: 4200
  batch: 24
  optimizer: muon
  learning_rate: 3e-3
  decay_share: 0.8
stage2:
  steps: 9000
  batch: 7
  crops: 2
  learning_rate: 2.2e-3
  decay_share: 0.85
  hold_base: true
