"""PyTorch training of the perceiver and the restorer."""
