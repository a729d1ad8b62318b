"""Sources: each scores items for a block of users, and gives their best few."""
