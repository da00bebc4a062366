"""A bundle's manifest, and what it says of each graph."""
