"""Debiasing in training: causal heads and regularisers."""
