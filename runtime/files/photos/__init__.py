"""Read a photo, and write it back with new pixels and everything else as it was."""
