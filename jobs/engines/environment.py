"""Variables for the processes that are Tailwise's own. Libraries read them once, when they are loaded."""

MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""Keeps glibc from handing each step's tensors back to the kernel, only to fault them in again."""
SHORT_SPINS = {"GOMP_SPINCOUNT": "300"}
"""By default torch's threads wait for each other in a loop, which slows a fit many times once a core is shared."""
