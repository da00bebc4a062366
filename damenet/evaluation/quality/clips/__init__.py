"""Clean clips, with weather added, as streams."""
