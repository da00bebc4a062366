"""The shipped `edge` model."""

from pathlib import Path

SHIPPED_CHECKPOINT = Path(__file__).parent / "checkpoint.safetensors"
SHIPPED_BUNDLE = Path(__file__).parent / "bundle"
