"""Regularisers add a term on the table that scores candidates."""
