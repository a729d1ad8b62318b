"""Every backbone, loss and method by name.

Members are named by import path, so that a config can be checked without importing torch.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Backbone:
    """A backbone with no history encoder knows its users by a table alone."""

    encoder: str | None = None


@dataclass(frozen=True)
class Method:
    """A combination of debiasing parts."""

    head: str = "heads.plain:Plain"
    regulariser: str | None = None


BACKBONES = {
    "sasrec": Backbone(encoder="backbones.sasrec:SASRec"),
    "mf": Backbone(),
}

LOSSES = {
    "bce": "losses:bce",
    "bpr": "losses:bpr",
}

METHODS = {
    "none": Method(),
    "dcr": Method(head="heads.dcr:DCR"),
    "iid": Method(regulariser="regularisers.iid:IID"),
}


def resolve(path: str) -> Any:
    """Import the member that one of the dicts above names."""
    return pkgutil.resolve_name(f"tailwise.recmodels.{path}")
