"""How well Tailwise's choices hold up where the truth is known, or was measured by random exposure."""
