"""Tailwise trains recommenders free of popularity bias and measures what that gained.

``fit`` makes a model of a frame, ``rerank`` one of another system's scores, and ``open`` runs the command's jobs on a
lake. docs/python.md is their reference. Each is imported when it is first used.

The source folders ``jobs``, ``pipelines`` and ``recmodels`` are imported under this name, so that they never clash
with a user's own packages. A wheel holds them here; a checkout links to them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailwise.jobs.api.fitting import fit, rerank
    from tailwise.jobs.api.lake import Lake, open
    from tailwise.jobs.api.model import Model, load
    from tailwise.jobs.errors import JobError
    from tailwise.pipelines.errors import InputError
    from tailwise.recmodels.recommender import Recommender

__version__ = "0.1.0"
__all__ = ["InputError", "JobError", "Lake", "Model", "Recommender", "fit", "load", "open", "rerank"]

_HOMES = {
    "InputError": "pipelines.errors",
    "JobError": "jobs.errors",
    "Lake": "jobs.api.lake",
    "Model": "jobs.api.model",
    "Recommender": "recmodels.recommender",
    "fit": "jobs.api.fitting",
    "load": "jobs.api.model",
    "open": "jobs.api.lake",
    "rerank": "jobs.api.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tailwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
