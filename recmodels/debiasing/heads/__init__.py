"""Heads turn a backbone's vectors into scores and a loss."""
