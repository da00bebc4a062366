"""Frames, factors, views and the readers that every other part shares."""
