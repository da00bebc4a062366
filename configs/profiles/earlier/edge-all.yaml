# Phase two of the shipped model: every mix of up to four factors. Start it with --init.
extends: edge
needs_init: true
seed: 1
data:
  tasks: all
  emphasis: {rain: 1.4, snow: 1.2, blur: 2.4, noise: 1.7, artifact: 1.6}
stage1:
  steps: 4500
  learning_rate: 2.5e-3
  average: 0.99
stage2:
  steps: 7200
  batch: 10
  crop_size: 96
  learning_rate: 3e-3
  decay_share: 0.8
  average: 0.995
