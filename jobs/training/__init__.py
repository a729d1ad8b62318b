"""From a dataset to a model: the search, training, warm starts and refits."""
