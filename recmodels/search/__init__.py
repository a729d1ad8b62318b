"""The search that finds a log its model. It reads training and validation events, never test."""
