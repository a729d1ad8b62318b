"""Vectors of the items' text, by a pretrained model."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.errors import JobError, first_line
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.attributes import FLOATS, Attributes, Column, indices_in

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_EMBEDDED = "text by "
"""With a model's name, the column that holds its vectors of the items' text."""


def with_text_vectors(items: Attributes, before: Attributes, asked: str | None) -> Attributes:
    """Add the vectors of the model that is ``asked`` for, or else of the one that made those from ``before``."""
    earlier = next((name.removeprefix(_EMBEDDED) for name in before.columns if name.startswith(_EMBEDDED)), None)
    model = earlier if earlier and asked == earlier.rpartition("@")[0] else asked or earlier
    return _embedded(items, before, model) if model else items


def _embedded(items: Attributes, before: Attributes, model: str) -> Attributes:
    """Give each item the model's vector of its text. Only text that has changed is read again."""
    texts, old = _texts(items), before.of(items.ids)
    if not any(texts):
        raise InputError("items.text_model needs a column of text; name one with --set 'items.kinds={COLUMN: text}'")
    model = model if _EMBEDDED + model in old.columns else _pinned(model)
    name = _EMBEDDED + model
    fresh = [row for row, (text, was) in enumerate(zip(texts, _texts(old), strict=True)) if text != was]
    fresh = fresh if name in old.columns else list(range(len(texts)))
    filled = [row for row in fresh if texts[row]]
    vectors = Column("vector", pa.array(list(_encode(model, [texts[row] for row in filled])), FLOATS))
    changed = vectors.take(indices_in(pa.array(fresh, pa.int64()), pa.array(filled, pa.int64())))
    others = {key: column for key, column in items.columns.items() if key == name or not key.startswith(_EMBEDDED)}
    return Attributes(items.ids, others).updated(Attributes(items.ids.take(np.array(fresh, int)), {name: changed}))


def _texts(items: Attributes) -> list[str]:
    """Join each item's text, and after it its tags."""
    columns = [each for kind in ("text", "tags") for each in items.columns.values() if each.kind == kind]
    if not any(column.kind == "text" for column in columns):
        return [""] * len(items)
    parts = [pc.binary_join(column.lists, ", ").to_pylist() for column in columns]
    return [". ".join(filter(None, own)) for own in zip(*parts, strict=True)]


def _pinned(model: str) -> str:
    """Add the hub's present revision to a model's name, so that later text gets vectors of the same weights."""
    if Path(model).exists():
        return model
    config, (name, revision) = _encoder(model).config, _split(model)
    from huggingface_hub import try_to_load_from_cache

    file = config and try_to_load_from_cache(config.name_or_path or name, "config.json", revision=revision)
    return f"{name}@{Path(file).parent.name}" if isinstance(file, str) else model


def _split(model: str) -> tuple[str, str | None]:
    """Split ``NAME@REVISION``. A folder has no revision."""
    name, _, revision = (model, "", "") if Path(model).exists() else model.partition("@")
    return name, revision or None


def _encode(model: str, texts: list[str]) -> np.ndarray:
    if not texts:
        return np.zeros((0, 0), np.float32)
    return np.asarray(_encoder(model).encode(texts, show_progress_bar=False), dtype=np.float32)


def _encoder(model: str) -> "SentenceTransformer":
    if not importlib.util.find_spec("sentence_transformers"):
        raise JobError("items.text_model needs sentence-transformers: install Tailwise with its extra `text`")
    from sentence_transformers import SentenceTransformer

    name, revision = _split(model)
    try:
        encoder: SentenceTransformer = SentenceTransformer(name, revision=revision)
    except (OSError, ValueError) as error:
        raise InputError(f"items.text_model: cannot load {model}: {first_line(error)}") from error
    return encoder
