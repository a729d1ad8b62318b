"""Tailwise trains recommenders free of popularity bias and measures what that gained.

The source folders ``jobs``, ``pipelines`` and ``recmodels`` are imported under this name, so that they never clash
with a user's own packages. A wheel holds them here; a checkout links to them.
"""

__version__ = "0.1.0"
