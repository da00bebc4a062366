"""From a user's frames to INT8 scales and perceiver thresholds."""
