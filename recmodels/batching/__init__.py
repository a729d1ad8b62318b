"""From ragged histories to training batches, with no Python for each user."""
