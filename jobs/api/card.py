"""What a fitted model knows about itself. It is stored as JSON, in ``model.json``."""

from typing import TypedDict

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import Record


class Measures(TypedDict):
    """How a model did on the events that it held out."""

    metrics: list[Record]
    overview: Record
    """For each split, who was evaluated and how the bestsellers did."""
    tradeoff: list[dict[str, float]]
    """Accuracy and bias on validation, at each value of the knob."""
    warnings: list[str]


class Card(Measures):
    """A model's measures, and how it was made."""

    config: Tree
    library: str
    """The one whose frame it was given: ``pandas``, ``polars`` or ``pyarrow``."""
    dataset: Record
    search: Record | None
    verdict: list[str]
    """Of a re-ranking."""
