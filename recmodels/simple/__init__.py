"""Backbones that are solved from the user-item matrix. Fitting needs SciPy and implicit; scoring only torch."""
