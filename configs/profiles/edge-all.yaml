# Phase two of the shipped model: every mix of up to four factors. Start it with --init.
extends: edge
seed: 1
data:
  tasks: all
stage1:
  steps: 5500
  learning_rate: 2.5e-3
  average: 0.99
stage2:
  steps: 12000
