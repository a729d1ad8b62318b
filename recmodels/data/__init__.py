"""Events, histories, attributes and lists as arrays."""
