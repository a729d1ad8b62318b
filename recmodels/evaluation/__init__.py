"""Measuring a recommender on held-out events."""
