"""Settings as a program gives them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from tailwise.jobs.config import Config, given_tree, load_config
from tailwise.jobs.config.trees import Tree
from tailwise.pipelines.errors import InputError

Settings = Mapping[str, Any]
"""Config keys and their values. A key may be dotted, and a value may be a dict of the keys below it."""


def config_from(preset: str | None, file: str | Path | None, settings: Settings | None) -> Config:
    """Make a config as the command does: the settings win over the file, and the file over the preset."""
    return load_config(base=given_by(preset, file, settings))


def given_by(preset: str | None, file: str | Path | None, settings: Settings | None) -> Tree:
    """Give the keys that these name."""
    if not isinstance(settings, Mapping | None):
        raise InputError(f'settings must be a dict such as {{"model.backbone": "als"}}, not {settings!r}')
    return given_tree(preset, None if file is None else Path(file), to_jsonable_python(settings or {}, fallback=_plain))


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"a setting cannot be a {type(value).__name__}")
