"""Rankers: from the sources' scores to one score for each user and item."""
