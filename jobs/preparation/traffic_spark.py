"""A dataset's random traffic and skipped items, as Spark finds them among the lake's impressions."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import cast

import numpy as np
from pyspark.sql import DataFrame

from tailwise.jobs.context import Context
from tailwise.jobs.lake.datasets import TrafficSizes
from tailwise.jobs.lake.deliveries import IMPRESSIONS, RANDOM
from tailwise.jobs.lake.journaled import explored_slots
from tailwise.pipelines import reactions, served, splits
from tailwise.recmodels.data.reactions import ENOUGH_LIKES

_DECAYS = np.linspace(0, 3, 61)


def has_reactions(context: Context) -> bool:
    """Whether the lake has rows with a known probability, and the config lets them be held out."""
    logged = any(stream.has_traffic(context.lake) for stream in (IMPRESSIONS, RANDOM))
    return context.config.split.hold_out and (logged or explored_slots(context.lake) > 0)


def drawn_reactions(context: Context, positives: DataFrame) -> DataFrame:
    config, tables = context.config, context.tables()
    logged, random = (
        tables.read(each.table) if each.has_traffic(context.lake) else None for each in (IMPRESSIONS, RANDOM)
    )
    explored = served.explored(tables.read("served")) if explored_slots(context.lake) else None
    return reactions.reactions(logged, random, explored, positives, config.filter, config.traffic, config.split.seed)


@dataclass(frozen=True)
class TrafficRows:
    """The reactions of one dataset."""

    drawn: DataFrame
    split: DataFrame
    items: DataFrame

    @cached_property
    def usable(self) -> DataFrame:
        return reactions.usable(self.drawn, self.split, self.items)

    @cached_property
    def sizes(self) -> TrafficSizes:
        """The ``rows`` and ``likes`` of each part, and how many rows are of ``unknown`` users or items."""
        parts = reactions.sizes(self.usable)
        return cast(
            TrafficSizes, parts | {"unknown": self.drawn.count() - sum(part["rows"] for part in parts.values())}
        )

    def with_like_effects(self, items: DataFrame) -> DataFrame:
        part = self.sizes["validation"]
        return reactions.with_like_effects(items, self.usable, part["likes"] / max(part["rows"], 1))

    def position_decay(self) -> float:
        """Fit the power of the rank by which likes fall. Items are in their slots by chance, so only the slot acts."""
        ranks, rows, likes = np.array(reactions.by_rank(self.usable)).reshape(-1, 3).T
        if likes.sum() < ENOUGH_LIKES or len(ranks) < 2:
            return 0.0
        expected = rows * (ranks - min(ranks[0], 1) + 1.0) ** -_DECAYS[:, None]
        return round(float(_DECAYS[np.argmax(np.log(expected / expected.sum(1, keepdims=True)) @ likes)]), 2)


def skipped_pairs(context: Context, log: DataFrame, kind: str, held_out_from: int | None) -> DataFrame:
    """Give the pairs of the training period that the log or the impressions say were shown and not liked."""
    config, pieces = context.config, []
    own = reactions.passed_over(log, config.filter, shown=False)
    pieces.append(splits.training_files(own, config.split) if kind == "files" and config.split.hold_out else own)
    if (impressions := context.tables().read_if_any(IMPRESSIONS.table)) is not None:
        pieces.append(reactions.passed_over(impressions, config.filter, shown=True))
    if kind == "time" and held_out_from is not None:
        pieces = [splits.before(piece, datetime.fromtimestamp(held_out_from, UTC)) for piece in pieces]
    first, *rest = (piece.select(*reactions.PAIR) for piece in pieces)
    return first.unionByName(rest[0]) if rest else first
