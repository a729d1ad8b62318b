"""The model folder: safetensors weights, JSON settings and Parquet id maps. Loading one never unpickles."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.torch import load_file, save_file

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.model import Model
from tailwise.recmodels.settings import ModelSettings

FORMAT = 1
USERS = pa.schema([("user_id", pa.string()), ("user_index", pa.int64())])


@dataclass(frozen=True)
class Stored:
    model: Model
    knob: float
    item_ids: pa.Array
    """In the order of the model's item indices."""


def save_model(folder: Path, stored: Stored, users: Iterable[pa.Table], about: dict[str, Any]) -> None:
    """``users`` are pieces of the map to the user table's rows. ``about`` is kept for people and other programs."""
    model = stored.model
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "weights.safetensors")
    pq.write_table(pa.table({"item_id": stored.item_ids} | asdict(model.popularity)), folder / "items.parquet")
    with pq.ParquetWriter(folder / "users.parquet", USERS) as writer:
        for piece in users:
            writer.write_table(piece.cast(USERS))
    card = {"format": FORMAT, "model": asdict(model.settings), "users": model.users, "knob": stored.knob}
    (folder / "model.json").write_text(json.dumps(card | about, indent=1))


def load_model(folder: Path) -> Stored:
    card = json.loads((folder / "model.json").read_text())
    if card["format"] > FORMAT:
        raise ValueError(f"{folder} has model format {card['format']}; this Tailwise reads up to {FORMAT}")
    items = pq.read_table(folder / "items.parquet")
    popularity = Popularity(**{field.name: items[field.name].to_numpy() for field in fields(Popularity)})
    model = Model(_rebuilt(ModelSettings(), card["model"]), card["users"], popularity)
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    return Stored(model.eval(), card["knob"], items["item_id"].combine_chunks())


def load_users(folder: Path) -> pa.Table:
    return pq.read_table(folder / "users.parquet")


def _rebuilt(default: Any, saved: Any) -> Any:
    """Settings from their JSON. A setting newer than the folder keeps its default."""
    if is_dataclass(default) and not isinstance(default, type):
        return type(default)(**{name: _rebuilt(getattr(default, name), value) for name, value in saved.items()})
    return tuple(saved) if isinstance(saved, list) else saved
