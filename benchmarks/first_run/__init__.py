"""A first run with no settings against tuned rivals, on events that were cut off outside Tailwise."""
