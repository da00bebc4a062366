"""The running program: its pipeline, its status, and the ways to watch and control it."""
