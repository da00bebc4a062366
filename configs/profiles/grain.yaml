# A fine-tune on grainy footage. A new grain takes higher rates, which the anchor makes safe.
extends: finetune
time_shares: {stage1: 9}
stage1: {steps: 400, learning_rate: 2e-4}
video_stage: {steps: 1500, learning_rate: 3e-4, warmup_steps: 20}
