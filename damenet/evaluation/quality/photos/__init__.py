"""Photos with clean twins."""
