"""The model folder: safetensors weights, JSON settings and Parquet id maps. Loading one never unpickles."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from safetensors.torch import load, load_file, save, save_file
from torch import Tensor

from tailwise.recmodels.compute.devices import release_memory
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.dataset import FINAL, Popularity
from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.models.model import USER_TABLE, RankingModel
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.given import Given

FORMAT = 1
_EARLIER_DEFAULTS = {"windows": "last", "normalise_weights": False, "dcr": {"centred": False}}
"""What a folder that lacks these settings was trained with."""
_MAPPED_USERS = 50_000
_FURTHER = "further_items.parquet"
USERS = pa.schema([("user_id", pa.string()), ("user_index", pa.int64())])


@dataclass(frozen=True)
class Stored:
    """A finished model with the value of its knob and the ids of its items, as its folder holds them."""

    model: RankingModel
    knob: float
    item_ids: pa.Array
    """In the order of the model's item indices."""
    further_ids: pa.Array | None = None
    """Items that given scores have and the training events lack. They are numbered after the others."""
    users: pa.Table | None = None
    """The ``USERS`` whom it knows, where they are held in memory. A folder's are read by ``load_users``."""

    def indices_of(self, item_ids: pa.Array | pa.ChunkedArray) -> Ints:
        """Give each item's index in the model, or -1."""
        return indices_in(item_ids, self.item_ids)


def save_model(
    folder: Path,
    stored: Stored,
    users: Iterable[pa.Table],
    about: dict[str, Any],
    user_rows: Iterable[Tensor] | None = None,
) -> None:
    """Write a model's folder. ``users`` are pieces of the map to the user table's rows, and ``about`` is for people.

    Files are opened through ``folder``, so it may lie in an object store. ``model.json`` comes last.
    ``user_rows`` are the blocks of a user table that the model holds only in part.
    """
    model = stored.model
    if isinstance(folder, Path):
        folder.mkdir(parents=True)
    with (folder / "items.parquet").open("wb") as file:
        pq.write_table(pa.table({"item_id": stored.item_ids} | asdict(model.popularity)), file)
    if isinstance(folder, Path) and user_rows is None:  # which makes no copy of the weights in memory
        save_file(model.state_dict(), folder / "weights.safetensors")
        shutil.copymode(folder / "items.parquet", folder / "weights.safetensors")
    else:
        with (folder / "weights.safetensors").open("wb") as file:
            file.writelines([save(model.state_dict())] if user_rows is None else _with_user_rows(model, user_rows))
    if stored.further_ids is not None:
        with (folder / _FURTHER).open("wb") as file:
            pq.write_table(pa.table({"item_id": stored.further_ids}), file)
    with (folder / "users.parquet").open("wb") as file, pq.ParquetWriter(file, USERS) as writer:
        for piece in users:
            writer.write_table(piece.cast(USERS))
    card = {"format": FORMAT, "model": asdict(model.settings), "users": model.users, "knob": stored.knob}
    (folder / "model.json").write_text(json.dumps(card | about, indent=1))


def _with_user_rows(model: RankingModel, blocks: Iterable[Tensor]) -> Iterator[bytes]:
    """Give the pieces of a safetensors file that ends with the user table. The library would need that whole."""
    weights = model.state_dict()
    shape = model.users, weights.pop(USER_TABLE).shape[1]
    others = save(weights)
    start = 8 + int.from_bytes(others[:8], "little")
    offsets = [len(others) - start, len(others) - start + 4 * math.prod(shape)]
    header = json.dumps(
        json.loads(others[8:start]) | {USER_TABLE: {"dtype": "F32", "shape": shape, "data_offsets": offsets}}
    )
    header += " " * (-len(header) % 8)
    yield len(header).to_bytes(8, "little") + header.encode() + others[start:]
    yield from (block.numpy().tobytes() for block in blocks)


def served_folder(folder: Path) -> Path:
    """The folder of the model's final fit if it has one, and otherwise its own."""
    return folder / FINAL if (folder / FINAL / "model.json").exists() else folder


def load_model(folder: Path) -> Stored:
    card = json.loads((folder / "model.json").read_text())
    if card["format"] > FORMAT:
        raise ValueError(f"{folder} has model format {card['format']}; this Tailwise reads up to {FORMAT}")
    items = _table(folder / "items.parquet")
    popularity = Popularity(**{field.name: items[field.name].to_numpy() for field in fields(Popularity)})
    settings = _rebuilt(ModelSettings(), card["model"], _EARLIER_DEFAULTS)
    many_users = settings.rows_alone and card["users"] >= _MAPPED_USERS and isinstance(folder, Path)
    model = RankingModel(settings, 1 if many_users else card["users"], popularity)
    large = many_users or settings.dense or settings.ranks_candidates or isinstance(model.head, Given)
    if large and isinstance(folder, Path):  # mapped, so that all workers share one copy
        weights = load_file(folder / "weights.safetensors")
        if many_users:
            model.users, model.get_parameter(USER_TABLE).data = card["users"], weights[USER_TABLE]
        model.load_state_dict(weights, assign=True)
        release_memory(len(items))
    else:
        model.load_state_dict(load((folder / "weights.safetensors").read_bytes()))
    further = _table(folder / _FURTHER)["item_id"].combine_chunks() if (folder / _FURTHER).exists() else None
    return Stored(model.eval(), card["knob"], items["item_id"].combine_chunks(), further)


def load_users(folder: Path) -> pa.Table:
    return _table(folder / "users.parquet")


def without_users(folder: Path, user_ids: Sequence[str]) -> dict[str, bytes]:
    """The files that change when these users' vectors are erased, in the order in which to write them."""
    users = load_users(folder)
    leaving = pc.is_in(users["user_id"], pa.array(user_ids, pa.string()))
    rows = users["user_index"].filter(leaving).to_pylist()
    if not rows:
        return {}
    model, staying = load_model(folder).model, pa.BufferOutputStream()
    if isinstance(model.head, Given):
        model.head.erase(rows)
    weights = model.state_dict()
    for name, axis in _user_axes(model):
        weights[name].movedim(axis, 0)[-model.users :][rows] = 0
    pq.write_table(users.filter(pc.invert(leaving)), staying)
    return {"weights.safetensors": save(weights), "users.parquet": staying.getvalue().to_pybytes()}


def _user_axes(model: RankingModel) -> set[tuple[str, int]]:
    """Find the tensors, a plug-in's too, that grow with the users, and along which axis. The users come last on it."""
    fewer, more = (RankingModel(model.settings, users, model.popularity).state_dict() for users in (2, 3))
    sizes = ((name, zip(fewer[name].shape, more[name].shape, strict=True)) for name in fewer)
    grown = {(name, axis) for name, pairs in sizes for axis, (old, new) in enumerate(pairs) if new == old + 1}
    # These get their size only from the data.
    return grown | {(name, 0) for name in model.state_dict() if name.endswith((".averaged", ".user_features.vectors"))}


def _table(file: Path) -> pa.Table:
    return pq.read_table(pa.BufferReader(file.read_bytes()))


def _rebuilt(default: Any, saved: Any, earlier: Any = None) -> Any:
    """Make settings from their JSON. One that is newer than the folder has its ``earlier`` value, or its default."""
    if is_dataclass(default) and not isinstance(default, type):
        own = (earlier := earlier or {}) | saved
        return type(default)(**{name: _rebuilt(getattr(default, name), own[name], earlier.get(name)) for name in own})
    return tuple(saved) if isinstance(saved, list) else saved
