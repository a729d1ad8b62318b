"""Deployment files, and the scripts that check them."""
