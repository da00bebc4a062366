"""The two networks. Tensors are (B, 3, H, W) floats in [0, 1], in the frames' own BGR order."""
