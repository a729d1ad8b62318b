"""Backbones only encode: they know nothing of losses or debiasing."""
