"""Typed settings, the bundle manifest and the YAML profiles."""
