"""Placements: the kinds of list that a shop has beside the model's own, and what a request may ask of any."""
