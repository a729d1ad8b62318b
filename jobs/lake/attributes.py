"""The lake's catalogue, its users' attributes and its blocked items."""

import json
from typing import Literal

from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import read_whole
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.policy.overlay import BLOCKS

Role = Literal["item", "user"]


def attributes(lake: LakeStore, role: Role) -> Attributes:
    """Read the latest attributes. A lake with none has an empty table."""
    table = f"{role}_attributes"
    return Attributes() if lake.version(table) is None else Attributes.from_rows(lake.read(table))


def blocks(lake: LakeStore) -> dict[str, str]:
    """Map each blocked item to the time at which it was blocked."""
    file = lake.root / BLOCKS
    return dict(json.loads(read_whole(file))) if file.exists() else {}
