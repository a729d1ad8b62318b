"""What a lake has ingested, as events, as impressions or as random traffic."""

import json
from dataclasses import dataclass

from tailwise.jobs.lake import LakeStore, Step


@dataclass(frozen=True)
class Stream:
    table: str
    counts: str | None
    """The table of its daily counts, if it has one."""
    job: str

    def deliveries(self, lake: LakeStore) -> dict[str, Step]:
        return self._noted(lake) | lake.steps(self.job)

    def standing(self, lake: LakeStore) -> dict[str, Step]:
        """Give the deliveries that have not been withdrawn, oldest first."""
        steps = ((key, step) for key, step in self.deliveries(lake).items() if not step.result.get("withdrawn"))
        return dict(sorted(steps, key=lambda pair: pair[1].result.get("turn", -1)))

    def unrecorded(self, lake: LakeStore) -> dict[str, Step]:
        """A delivery whose command died after it had stored the rows. Their commit says what it was."""
        recorded = lake.steps(self.job)
        return {key: step for key, step in self._noted(lake).items() if key not in recorded}

    def _noted(self, lake: LakeStore) -> dict[str, Step]:
        note = json.loads((lake.last_change(self.table) or {}).get("userMetadata") or "{}")
        return {key: lake.upgraded(self.job, key, Step(**step)) for key, step in note.items()}

    def fingerprints(self, lake: LakeStore) -> list[int]:
        """Give a hash of the rows of each delivery that added some, where the release that took it kept one."""
        return sorted(filter(None, (step.result.get("fingerprint") for step in self.deliveries(lake).values())))

    def record(self, lake: LakeStore) -> None:
        for key, step in self.unrecorded(lake).items():
            lake.finish(self.job, key, step)

    def timed(self, lake: LakeStore) -> bool:
        return any(step.result["timed"] for step in self.standing(lake).values())

    def one_instant(self, lake: LakeStore) -> bool:
        """Whether all rows have the same time, by which they cannot be split."""
        instants = {step.result.get("instant") for step in self.standing(lake).values() if step.result["events"]}
        return len(instants) == 1 and None not in instants

    def has_traffic(self, lake: LakeStore) -> bool:
        """Whether any of its rows was shown with a known probability."""
        return any(step.result.get("logged") for step in self.standing(lake).values())

    def counted(self, lake: LakeStore) -> bool:
        """Whether the daily counts are those of the latest rows. Their commit names the version that it counted."""
        change = None if self.counts is None else lake.last_change(self.counts)
        return (change or {}).get("userMetadata") == str(lake.data_version(self.table))


EVENTS = Stream("events", "daily_counts", "ingest")
IMPRESSIONS = Stream("impressions", "daily_impressions", "impressions")
RANDOM = Stream("random_impressions", None, "random")
STREAMS = (EVENTS, IMPRESSIONS, RANDOM)
