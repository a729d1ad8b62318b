"""The settings that make a run's lists: as a release stores them, and as the tables follow them."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.lake import LakeStore, Step, ids
from tailwise.jobs.lake.attributes import blocks
from tailwise.jobs.lake.inputs import IdLists
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.policy.policy import FOLDER, load_policy

SECTIONS = ("recommend", "rules", "placements", "exclude_seen")
"""The parts of a config that shape lists."""
WRITING = "writing"
"""Marks the settings of a ``recommend`` step whose tables are being replaced, or were when a command died."""
_TABLES = ("item_attributes", "user_attributes")
_NO_IDS = IdLists(None, None)


@dataclass(frozen=True)
class ListSettings:
    """All that decides a run's lists but the lake's catalogue and blocks. Equal settings give equal lists."""

    run_id: str
    stored: Tree
    """The config's ``SECTIONS``, a digest of the id ``lists``, the dataset of the ``users``, and ``final``."""
    new_ids: IdLists | None = field(default=None, compare=False)
    """The id lists, if they have only just been read."""

    @classmethod
    def of(cls, run_id: str, config: Config, lists: IdLists, users: str, final: bool) -> "ListSettings":
        stored = ids.chosen(config, *SECTIONS) | {"lists": ids.digest(lists), "users": users}
        return cls(run_id, stored | ({"final": True} if final else {}), lists)

    @property
    def sections(self) -> Tree:
        return {"recommend": {}, "rules": {}, "placements": {}, "exclude_seen": True} | {
            key: self.stored[key] for key in SECTIONS if key in self.stored
        }

    @property
    def users(self) -> str:
        return str(self.stored["users"])

    @property
    def final(self) -> bool:
        return "final" in self.stored

    @property
    def config(self) -> Config:
        """These settings, and defaults for all else."""
        return Config().with_sections(self.sections)

    def id_lists(self, lake: LakeStore) -> IdLists | None:
        """Give the ids that are allowed and blocked. None for lists of the first release, which kept none."""
        if self.new_ids is not None or self.stored.get("lists") == ids.digest(_NO_IDS):
            return self.new_ids or _NO_IDS
        if (file := self._id_file(lake)).exists():
            return IdLists(*(None if each is None else tuple(each) for each in json.loads(file.read_bytes())))
        policy = load_policy(lake.model(self.run_id))
        return None if policy.exclude_seen is None else IdLists(policy.allow, policy.block)

    def keep_ids(self, lake: LakeStore) -> None:
        """Store the id lists beside the model, so that the user's files of them can change or go."""
        if (lists := self.id_lists(lake)) not in (None, _NO_IDS) and not self._id_file(lake).exists():
            write_whole(self._id_file(lake), json.dumps(lists).encode())

    def are_written(self, lake: LakeStore) -> bool:
        """Tell whether the tables hold these lists, whole, under today's catalogue and blocks."""
        step = last_listed(lake, self.run_id)
        return step is not None and step.settings == self.stored | followed(lake)

    def _id_file(self, lake: LakeStore) -> Path:
        return lake.model(self.run_id) / FOLDER / f"ids-{self.stored.get('lists')}.json"


def followed(lake: LakeStore) -> Tree:
    """Identify the state of what lists must follow, as far as the lake has any."""
    found: Tree = {name: version for name in _TABLES if (version := lake.data_version(name)) is not None}
    return found | ({"blocks": ids.digest(sorted(blocked))} if (blocked := blocks(lake)) else {})


def last_listed(lake: LakeStore, run_id: str) -> Step | None:
    """Give the step that last wrote a run's lists whole, even if a rewrite has begun since."""
    return lake.steps("recommend").get(run_id)


def written_settings(lake: LakeStore, run_id: str) -> ListSettings | None:
    """Give the settings with which a run's lists were last written whole."""
    if (step := last_listed(lake, run_id)) is None:
        return None
    own = {key: value for key, value in step.settings.items() if key not in (*_TABLES, "blocks", WRITING)}
    return ListSettings(run_id, own)


def mark_writing(lake: LakeStore, run_id: str) -> None:
    """Note that a run's tables, if it has any, no longer hold just what its step says."""
    if (step := last_listed(lake, run_id)) and WRITING not in step.settings:
        lake.finish("recommend", run_id, replace(step, settings=step.settings | {WRITING: True}))
