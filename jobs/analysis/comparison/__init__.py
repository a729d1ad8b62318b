"""The parts of the compare command."""
