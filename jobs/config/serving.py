"""Settings of the lists that a model writes."""

from typing import Literal

from pydantic import Field

from tailwise.pipelines.settings import Section


class RecommendSettings(Section):
    k: int = Field(default=10, ge=1)
    """The length of each user's list."""
    users: Literal["dataset", "all"] = "dataset"
    """``all`` is every user of the lake's latest events, also those whom the filters or the run's age left out."""
    allow: str | None = None
    """A file with an item id on each line. Only these items are recommended."""
    block: str | None = None
    """Likewise, items that never are."""
    fallback: Literal["most_popular", "none"] = "most_popular"
    """What a user gets whose history holds no item that the model knows."""
    similar: int = Field(default=0, ge=0)
    """The length of each item's list of similar items."""
    explore: float = Field(default=0.0, ge=0, le=1)
    """The share of slots that get an item at random."""
    explore_rare: float = Field(default=0.0, ge=0, le=2)
    """An item with n events is drawn in proportion to 1 / (n + 1) to this power."""
