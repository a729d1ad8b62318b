"""What a fitted model knows about itself. It is stored as JSON, in ``model.json``."""

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake.datasets import DatasetSizes
from tailwise.jobs.memory import Measures
from tailwise.jobs.training.searching import AutoResult


class Card(Measures):
    """A model's measures, and how it was made."""

    config: Tree
    library: str
    """The one whose frame it was given: ``pandas``, ``polars`` or ``pyarrow``."""
    dataset: DatasetSizes
    search: AutoResult | None
    verdict: list[str]
    """Of a re-ranking."""
