"""The Python door: ``tailwise.fit`` for a frame, and ``tailwise.open`` for a lake."""
