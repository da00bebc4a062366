"""Scores, parity, speed and their reports."""
