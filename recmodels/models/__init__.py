"""A whole model, built from its settings, and its folder."""
