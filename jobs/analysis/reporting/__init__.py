"""The parts of the report command."""
