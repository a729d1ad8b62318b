"""Fitting the two-stage model: sources before each cut, labels after it, a ranker, and how far lists are spread."""
