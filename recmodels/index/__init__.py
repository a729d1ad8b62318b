"""Top lists from a small part of a large catalogue, with exact scores and a measured recall."""
