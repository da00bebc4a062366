"""One stream's memory: steadiness, cuts, motion and the choice of tier."""
