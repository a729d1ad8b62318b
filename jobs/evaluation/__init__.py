"""A model's accuracy and bias, with intervals and warnings."""
