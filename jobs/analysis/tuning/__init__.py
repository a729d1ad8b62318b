"""The parts of the tune command."""
