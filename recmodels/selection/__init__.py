"""The one rule that chooses epochs, knobs, models and releases."""
