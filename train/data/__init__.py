"""The user's material, and the frames that are cut from it."""
