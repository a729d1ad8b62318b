"""Joining a table's ids to the log's: mending the spellings that programs change, and refusing a poor match."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.attributes import Role
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import LOOSE_NUMBER, WHOLE_AS_FLOAT

_POOR = {"item": 0.25, "user": 0.02}
"""A match is poor where it has less than this share of either side's ids. Many visitors have no profile."""


@dataclass(frozen=True)
class Match:
    """How many ids a table has, how many the log has, and how many are in ``both``."""

    role: Role
    ids: int
    logged: int
    both: int
    only_ours: Sequence[str]
    only_logged: Sequence[str]
    """A few of each."""

    @classmethod
    def of(cls, role: Role, ids: pa.Array, logged: pa.Array) -> "Match":
        ids = ids.drop_null().unique()
        ours, theirs = (one.filter(pc.invert(pc.is_in(one, other))) for one, other in ((ids, logged), (logged, ids)))
        examples = (own[:1000].sort()[:3].to_pylist() for own in (ours, theirs))
        return cls(role, len(ids), len(logged), len(ids) - len(ours), *examples)

    @property
    def poor(self) -> bool:
        return self.both < _POOR[self.role] * min(self.ids, self.logged)

    def check(self, table: str, advice: str) -> None:
        if self.poor:
            ours, theirs = (", ".join(repr(each[:60]) for each in own) for own in (self.only_ours, self.only_logged))
            raise InputError(
                f"only {self.both:,} of the {self.ids:,} {self.role} ids in {table} are in the log. It has ids such as "
                f"{ours}, and the log has {theirs}. Spell them alike, or {advice}"
            )

    def __str__(self) -> str:
        return f"{self.both:,} of {self.ids:,} {self.role} ids are in the log, which has {self.logged:,}"


def logged_ids(lake: LakeStore, role: Role) -> pa.Array:
    """Give the users or the items of a lake's events."""
    if lake.version(f"{role}s") is None:
        return pa.array([], pa.string())
    return lake.read(f"{role}s")[f"{role}_id"].combine_chunks().cast(pa.string())


def respelt(ids: pa.Array, known: pa.Array) -> pa.Array:
    """Give an unknown id the spelling of the one known id that differs from it only in case, zeros or ``.0``.

    A known id that the table has too is nobody's twin. ``pipelines.scores.respelt`` does the same in Spark.
    """
    if pc.all(is_known := pc.is_in(ids, known)).as_py() is not False or not len(known):
        return ids
    free = known.filter(pc.invert(pc.is_in(known, ids)))
    twins = pa.table({"key": _loose(free), "id": free}).group_by("key").aggregate([("id", "min"), ("id", "count")])
    twins = twins.filter(pc.field("id_count") == 1)
    found = twins["id_min"].take(pc.index_in(_loose(ids), twins["key"])).combine_chunks()
    if not pc.any(pc.match_substring(known, ".")).as_py():
        ids = pc.replace_substring_regex(ids, WHOLE_AS_FLOAT, r"\1")
    return pc.if_else(is_known, ids, pc.coalesce(found, ids))


def _loose(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(ids), LOOSE_NUMBER, r"\1")
