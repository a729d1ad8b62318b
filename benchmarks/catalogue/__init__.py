"""Re-ranking, allocation, new items and the service, on real data."""
