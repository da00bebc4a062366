"""A live stream: where its frames come from, how they travel, and where they go."""
