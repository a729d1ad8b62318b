"""Tensor work that all rooms share: devices, the group of workers, small layers and products."""
