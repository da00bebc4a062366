"""Small things that a searcher must still see."""
