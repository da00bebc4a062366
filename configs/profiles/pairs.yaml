# A fine-tune in which pairs teach the photo restorer, and your camera's light with it.
extends: finetune
validate_steps: 250
time_shares: {stage2: 30}
stage2:
  steps: 1500
  batch: 10
  crops: 1
  optimizer: muon
  learning_rate: 4e-4
  warmup_steps: 50
  overview_weight: 1.0
  hold_base: false
