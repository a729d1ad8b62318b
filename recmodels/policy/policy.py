"""All that shapes a model's lists beside its weights, and its files in the model's folder."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.query import ExcludeSeen
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.settings.placements import PlacementSettings
from tailwise.recmodels.settings.rules import RuleSettings
from tailwise.recmodels.sources.lookalikes import LIFTS

FOLDER, CARD = "listing", "listing.json"
SALES, INDEX = f"{FOLDER}/sales.parquet", f"{FOLDER}/index.safetensors"
_ID_LISTS, _OTHERS = ("allow", "block", "blocked"), ("exclude_seen", "final", "substitutes")
PRICES = pa.schema({"item_id": pa.string(), "price": pa.float64()})


@dataclass(frozen=True)
class Policy:
    """The rules, catalogue, prices and blocks under which a model's lists are made."""

    rules: RuleSettings = field(default_factory=RuleSettings)
    items: Attributes = field(default_factory=Attributes)
    users: Attributes = field(default_factory=Attributes)
    prices: pa.Table = field(default_factory=PRICES.empty_table)
    """From the allocation of exposure."""
    lifts: pa.Table = field(default_factory=LIFTS.empty_table)
    """For users with no history."""
    allow: tuple[str, ...] | None = None
    block: tuple[str, ...] | None = None
    """The ids of ``recommend.allow`` and ``recommend.block``."""
    blocked: tuple[str, ...] = ()
    """The lake's blocks when the lists were made. They hold for a copy of the folder; in a lake, its own do."""
    exclude_seen: ExcludeSeen | None = None
    """The setting by which the run's lists were made."""
    final: bool = True
    """Whether they may come from a final fit. If not, one that is made later does not answer."""
    placements: Mapping[str, PlacementSettings] = field(default_factory=dict)
    substitutes: bool = True
    """Whether features lead the likeness of learned items. They do not in a folder from before that was so."""

    def prices_of(self, item_ids: pa.Array) -> Floats | None:
        """Give each item's price, which is 0 for one that has none. None if there was no allocation."""
        if not len(self.prices):
            return None
        return np.append(self.prices["price"].to_numpy(), 0.0)[indices_in(item_ids, self.prices["item_id"])]

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Give each file's name and content, in the order in which to write them."""
        tables = {"items": self.items.rows(), "users": self.users.rows(), "prices": self.prices, "lifts": self.lifts}
        for name, table in tables.items():
            pq.write_table(table, sink := pa.BufferOutputStream())
            yield f"{name}.parquet", sink.getvalue().to_pybytes()
        card = {"rules": asdict(self.rules)} | {name: getattr(self, name) for name in (*_ID_LISTS, *_OTHERS)}
        card["placements"] = {name: asdict(own) for name, own in self.placements.items()}
        yield CARD, json.dumps(card, indent=1).encode()


def lists_substitutes(folder: Path) -> bool:
    """Give ``substitutes`` for the model in this folder. It stays as it was when the model first had lists."""
    card = folder / FOLDER / CARD
    return not card.exists() or bool(json.loads(card.read_bytes()).get("substitutes"))


def load_policy(folder: Path) -> Policy:
    """Read the policy of the model in this folder. A model that has none has no rules and no catalogue."""
    if not (folder / FOLDER / CARD).exists():
        return Policy()
    card = json.loads((folder / FOLDER / CARD).read_bytes())
    items, users, prices, lifts = (
        pq.read_table(pa.BufferReader((folder / FOLDER / f"{name}.parquet").read_bytes()))
        for name in ("items", "users", "prices", "lifts")
    )
    own: dict[str, Any] = {name: None if card[name] is None else tuple(card[name]) for name in _ID_LISTS}
    own |= {"substitutes": False} | {name: card[name] for name in _OTHERS if name in card}
    own["placements"] = {name: PlacementSettings(**each) for name, each in card.get("placements", {}).items()}
    return Policy(
        RuleSettings(**card["rules"]), Attributes.from_rows(items), Attributes.from_rows(users), prices, lifts, **own
    )
