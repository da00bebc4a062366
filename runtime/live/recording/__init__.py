"""Recordings and telemetry that outlast a power cut, under a disk cap."""
