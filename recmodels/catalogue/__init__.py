"""What is known of items and users beside their events, and what models make of it."""
