# Adapts a trained model to your own footage. The rates are low, so that it forgets little.
extends: shipped
needs_init: true
seed: 2
hold_statistics: true
anchor: 1
# Each part is the checkpoint's.
perceiver: {watcher: null, gauge: null}
restorer: {curve: null, frame_filter: null, video: null}
video: {smoothing: null}
time_shares: {stage1: 3, watcher_stage: 1, tone_stage: 1, filter_stage: 0.5, video_stage: 20, stage2: 2}
stage1: {steps: 100, batch: 4, optimizer: adamw, learning_rate: 1e-5, warmup_steps: 10}
watcher_stage: {steps: 100, batch: 6, optimizer: adamw, learning_rate: 3e-5, warmup_steps: 10}
tone_stage: {steps: 100, batch: 24, optimizer: adamw, learning_rate: 1e-5, warmup_steps: 10}
filter_stage: {steps: 50, batch: 12, optimizer: adamw, learning_rate: 1e-5, warmup_steps: 10}
video_stage: {steps: 1000, learning_rate: 5e-5}
stage2: {steps: 200, batch: 4, optimizer: adamw, learning_rate: 2e-5, warmup_steps: 10}
