"""The first stage of the two-stage model: sources that each name a few candidates, and describe any pair."""
