"""The training loop, for one process or many."""
