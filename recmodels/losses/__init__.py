"""The recommendation losses."""
