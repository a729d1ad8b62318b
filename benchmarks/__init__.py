"""Timings. docs/speed.md and docs/scale.md say how to run them, and hold the figures."""
