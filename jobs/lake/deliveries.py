"""What a lake has ingested, as events, as impressions or as random traffic."""

import json
from dataclasses import asdict, dataclass, field, fields

from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import LakeStore, Step


@dataclass(frozen=True)
class Delivery:
    """The files that one ingest read, and what became of their rows."""

    files: dict[str, str]
    """Each file, or the Delta table, with a stamp that changes when it does."""
    input: Tree
    """The ``input`` settings that are not at their defaults."""
    timed: bool
    turn: int
    """How many deliveries came before."""
    backfill: bool = False
    """Whether its files sort before some that the lake had already."""
    as_before: bool = False
    """Whether its time column is the one that the first release guessed."""
    notes: list[str] = field(default_factory=list)
    mark: str | None = None
    """Of a Delta table, a hash of the commit that was read."""
    afresh: bool = False
    """Whether a Delta table was read whole as a new batch, and the lake kept the rows that it had lost."""
    roles: list[str] = field(default_factory=list)
    """Those for which it had a column, named or guessed. Empty in a delivery from before that was recorded."""
    posted: dict[str, int] = field(default_factory=dict)
    """Of events that were posted to the service, their journal's id and the number of the last one."""

    rows: int = 0
    events: int = 0
    rejects: int = 0
    duplicates: int = 0
    forgotten: int = 0
    removed: int = 0
    logged: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    float_ids: bool = False
    """Whether it may have ids that are written as floats."""
    instant: int | None = None
    """In microseconds, the time that all its rows have, if they do."""
    fingerprint: int | None = None
    """A hash of the rows that it added."""
    seconds: float | None = None

    withdrawn: bool = False
    again: bool = False
    """Whether a withdrawal has made its files count as unread."""
    at: str | None = None
    """When it was ingested, if a withdrawal has recorded it anew."""
    runs: list[str] = field(default_factory=list)
    """The runs that may have learned from it before it was withdrawn."""

    @classmethod
    def of(cls, step: Step) -> "Delivery":
        """Read a stored delivery."""
        stored: Tree = {"input": {}, "seconds": step.seconds} | step.settings | step.result
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def reads(self, role: str) -> bool:
        """Tell whether it is known to have had a column for this role."""
        return role in self.roles or bool(self.input.get(role))

    @property
    def step(self) -> Step:
        """How the lake stores it."""
        result = asdict(self)
        settings = {name: result.pop(name) for name in ("input", "files")}
        seconds = result.pop("seconds")
        return Step(settings, result, seconds)


@dataclass(frozen=True)
class Stream:
    """One kind of log that a lake ingests, with the table of its rows and the job that records its deliveries."""

    table: str
    counts: str | None
    """The table of its daily counts, if it has one."""
    job: str

    def deliveries(self, lake: LakeStore) -> dict[str, Delivery]:
        """Give every delivery by its id, withdrawn ones too."""
        return {key: Delivery.of(step) for key, step in (self._noted(lake) | lake.steps(self.job)).items()}

    def standing(self, lake: LakeStore) -> dict[str, Delivery]:
        """Give the deliveries that have not been withdrawn, oldest first."""
        kept = ((key, each) for key, each in self.deliveries(lake).items() if not each.withdrawn)
        return dict(sorted(kept, key=lambda pair: pair[1].turn))

    def unrecorded(self, lake: LakeStore) -> dict[str, Step]:
        """Find a delivery whose command died after it had stored the rows. Their commit says what it was."""
        recorded = lake.steps(self.job)
        return {key: step for key, step in self._noted(lake).items() if key not in recorded}

    def _noted(self, lake: LakeStore) -> dict[str, Step]:
        note = json.loads((lake.last_change(self.table) or {}).get("userMetadata") or "{}")
        return {key: lake.upgraded(self.job, key, Step(**step)) for key, step in note.items()}

    def record(self, lake: LakeStore) -> None:
        """Record any such delivery as done."""
        for key, step in self.unrecorded(lake).items():
            lake.finish(self.job, key, step)

    def fingerprints(self, lake: LakeStore) -> list[int]:
        """Give the hashes of the deliveries' rows, of those that have one."""
        return sorted(each.fingerprint for each in self.deliveries(lake).values() if each.fingerprint)

    def timed(self, lake: LakeStore) -> bool:
        """Whether its rows have times."""
        return any(each.timed for each in self.standing(lake).values())

    def one_instant(self, lake: LakeStore) -> bool:
        """Whether all rows have the same time, by which they cannot be split."""
        instants = {each.instant for each in self.standing(lake).values() if each.events}
        return len(instants) == 1 and None not in instants

    def has_traffic(self, lake: LakeStore) -> bool:
        """Whether any of its rows was shown with a known probability."""
        return any(each.logged for each in self.standing(lake).values())

    def counted(self, lake: LakeStore) -> bool:
        """Whether the daily counts are those of the latest rows. Their commit names the version that it counted."""
        change = None if self.counts is None else lake.last_change(self.counts)
        return (change or {}).get("userMetadata") == str(lake.data_version(self.table))


EVENTS = Stream("events", "daily_counts", "ingest")
IMPRESSIONS = Stream("impressions", "daily_impressions", "impressions")
RANDOM = Stream("random_impressions", None, "random")
STREAMS = (EVENTS, IMPRESSIONS, RANDOM)
