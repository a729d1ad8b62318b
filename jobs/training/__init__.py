"""From a dataset to a model: the default's settings, training, warm starts and refits."""
