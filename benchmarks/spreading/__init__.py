"""What spreading, likes, new items and value do to the default model's lists."""
