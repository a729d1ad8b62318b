"""From a model's scores to the lists that are served: new items, rules, diversity and exposure."""
