"""The gate: what a run, its lists and the night's input must pass to become a release."""
