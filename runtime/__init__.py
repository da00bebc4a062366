"""Sources, perception, restoration and outputs. Nothing here needs PyTorch."""
