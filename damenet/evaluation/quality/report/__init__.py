"""An evaluation, for the terminal and as a page."""
