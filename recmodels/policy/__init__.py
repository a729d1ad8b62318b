"""What may be shown, and how a list is picked from its candidates."""
