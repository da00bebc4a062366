"""The stages of a run. Each keeps its batches and its objective together."""
