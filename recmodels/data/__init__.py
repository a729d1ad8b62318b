"""From ragged histories to batches, in NumPy, with no per-user Python."""
