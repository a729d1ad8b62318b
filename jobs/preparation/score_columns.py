"""What the columns of another system's scores mean, in a file or a frame."""

import re
from collections.abc import Callable
from typing import ClassVar, NotRequired, TypedDict

from tailwise.jobs.config import Config
from tailwise.jobs.preparation.joining import Match
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import plain_name
from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.settings import SHARED_INPUT, ColumnName, InputSettings

_SCORES = re.compile(r"^(pred|est$|estimat|yhat|prob|relevance|similarity)|(score|prediction|probability)$")
_ASCENDING = re.compile(r"^(rank|ranking|position|pos)$|^dist$|distance$")
PADDING_IDS = ("-1", "0", "[PAD]", "<pad>")
PADDING_FROM = 3e38
"""Libraries fill short lists with such items, which no log has, or with scores of this size."""


class GivenResult(TypedDict):
    """The scores that the lake holds."""

    scores_id: str
    columns: NotRequired[dict[str, str]]
    """Those of the ``user``, the ``item``, and the ``score`` or the ``rank``."""
    matches: NotRequired[list[str]]
    """How many of the users and of the items the log has."""
    rows: int
    unscored: int
    """Rows whose score is missing, or that only pad a list."""
    users: int
    per_user: int
    """The median number of a user's pairs."""
    reasons: dict[str, int]
    """How many rows were rejected, by cause."""
    forgotten: NotRequired[int]
    """How many rows were of forgotten users."""


class Scored(InputSettings):
    """A score is read as a weight is, and a rank as a sequence number."""

    finds_nested_item: ClassVar[bool] = True

    @property
    def columns(self) -> dict[str, ColumnName | None]:
        own = {role: getattr(self, role) for role in ("weight", "sequence") if getattr(self, role)}
        return {"user": self.user, "item": self.item} | own

    def key(self, role: str) -> str:
        return "rerank.score" if role in ("weight", "sequence") else f"rerank.{role}"


def scored(config: Config, layout_of: Callable[[Scored], LogLayout]) -> Scored:
    """Find a table's score, of which more is better, and its rank or distance, of which less is. It may have both."""
    shared, asked = config.input.model_dump(include={*SHARED_INPUT, "encoding"}), config.rerank
    layout = layout_of(settings := Scored(**shared, user=asked.user, item=asked.item, header=True))
    plain = {name: plain_name(layout.steps(name)[-1]) for name in layout.names if name not in layout.columns.values()}
    if asked.score:
        name = next((own for own in plain if plain_name(asked.score) in (plain[own], plain_name(own))), asked.score)
        return settings.model_copy(update={"sequence" if _ASCENDING.search(plain.get(name, "")) else "weight": name})
    scores, ranks = ([name for name, own in plain.items() if names.search(own)] for names in (_SCORES, _ASCENDING))
    ranks = [name for name in ranks if "dist" not in plain[name]] or ranks
    scores = scores or [name for name, own in plain.items() if own == "rating" and not ranks]
    if len(rivals := scores if len(scores) > 1 else ranks) > 1:
        raise InputError(f"{' and '.join(rivals)} both look like the score; choose with --set rerank.score=NAME")
    if not scores and not ranks:
        raise InputError(f"no column among {', '.join(layout.names)} looks like the score; name it in rerank.score")
    return settings.model_copy(update={"weight": next(iter(scores), None), "sequence": next(iter(ranks), None)})


def check_order(settings: InputSettings, agreeing: int, opposed: int) -> None:
    """Refuse a score and a rank if, for over a tenth of the users, the first rank has a lower score than the last."""
    if opposed > 0.1 * (agreeing + opposed):
        raise InputError(
            f"{settings.weight} and {settings.sequence} order the items of {opposed:,} users in opposite ways; choose "
            f"with --set rerank.score={settings.sequence}, where least is best, or rerank.score={settings.weight}"
        )


def check_match(match: Match) -> None:
    match.check("the scores", f"name another column with rerank.{match.role}")
