"""The names in a run's folder. They need no PyTorch."""

CONFIG_NAME = "config.yaml"
CHECKPOINT_NAME = "checkpoint.safetensors"
STATE_NAME = "resume.safetensors"
START_NAME = "start.safetensors"
"""A copy of `--init`, for the verdict."""
