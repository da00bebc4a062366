"""Real footage, which has no clean twin."""
