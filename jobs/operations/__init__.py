"""Releasing models and looking after a lake."""
