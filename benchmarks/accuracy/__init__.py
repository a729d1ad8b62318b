"""Time to an accuracy on MovieLens-1M, which an epoch's time does not show."""
