"""A browser's view of a running stream."""
