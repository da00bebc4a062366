"""Where frames go: H.264 recordings, RTP, telemetry and a window."""
