"""Re-rankers change a finished model's lists, with no retraining."""
