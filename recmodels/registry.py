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
    tables: str = "backbones.tables:Tables"
    masked: bool = False
    """Whether the encoder learns to fill in hidden items, rather than to predict each next one."""


@dataclass(frozen=True)
class Loss:
    function: str
    shared: str | None = None
    """Draws the negatives that a batch shares. Without it, each position has its own."""
    negatives: int = 1
    """Unless the settings give another number."""


@dataclass(frozen=True)
class Method:
    """A combination of debiasing parts. The settings can add a weighting, regulariser or re-ranker that it lacks."""

    head: str = "heads.plain:Plain"
    section: str | None = None
    """Where the head's settings are."""
    weighting: str = "none"
    regulariser: str = "none"
    reranker: str = "none"
    loss: str = "bce"
    """Unless the settings name another."""
    only_loss: bool = False
    learns: bool = True
    sampler: str = "data.samplers:Uniform"
    """Draws each position's own negatives."""


BACKBONES = {
    "sasrec": Backbone("backbones.sasrec:SASRec"),
    "esasrec": Backbone("backbones.esasrec:ESASRec"),
    "hstu": Backbone("backbones.hstu:HSTU"),
    "bert4rec": Backbone("backbones.bert4rec:BERT4Rec", masked=True),
    "gru4rec": Backbone("backbones.gru4rec:GRU4Rec"),
    "nextitnet": Backbone("backbones.nextitnet:NextItNet"),
    "mf": Backbone(),
    "lightgcn": Backbone(tables="backbones.lightgcn:GraphTables"),
}

SIMPLE_BACKBONES = {"als": "simple.als:ALS", "ease": "simple.ease:EASE", "itemknn": "simple.itemknn:ItemKNN"}
"""Whole heads that are solved from the user-item matrix, with no loss. Each has a section of settings by its name."""

LOSSES = {
    "bce": Loss("losses:bce"),
    "bpr": Loss("losses:bpr"),
    "gbce": Loss("losses:gbce", "data.samplers:Shared", 256),
    "sampled_softmax": Loss("losses:softmax", "data.samplers:Shared", 256),
    "softmax": Loss("losses:softmax", "data.samplers:Catalogue"),
}

REGULARISERS = {"iid": "regularisers.iid:IID", "pid": "regularisers.pid:PID"}

RERANKERS = {"penalty": "rerankers.penalty:penalised", "xquad": "rerankers.xquad:XQuAD"}

METHODS = {
    "none": Method(),
    "dcr": Method("heads.dcr:DCR", "dcr"),
    "dcr_var0": Method("heads.dcr:InterestOnly", "dcr"),
    "dcr_var1": Method("heads.dcr:SummedAlone", "dcr"),
    "dcr_var2": Method("heads.dcr:Summed", "dcr"),
    "macr": Method("heads.macr:MACR", "macr"),
    "dice": Method("heads.dice:DICE", "dice", loss="bpr", sampler="heads.dice:MarginSampler"),
    "pd": Method("heads.pd:PD", "pd", loss="bpr"),
    "pda": Method("heads.pd:PDA", "pd", loss="bpr"),
    "biastower": Method("heads.biastower:BiasTower"),
    "cause": Method("heads.cause:CausE", "cause"),
    "ips": Method(weighting="ips", loss="bpr"),
    "ips_c": Method(weighting="ips_c", loss="bpr"),
    "ips_cn": Method(weighting="ips_cn", loss="bpr"),
    "ipw_bce": Method(weighting="ipw", only_loss=True),
    "ipw_bpr": Method(weighting="ipw", loss="bpr", only_loss=True),
    "iid": Method(regulariser="iid"),
    "pid": Method("heads.pid:FrozenColumn", regulariser="pid"),
    "pid_released": Method("heads.pid:ProbedColumn", "pid"),
    "penalty": Method(reranker="penalty"),
    "xquad": Method(reranker="xquad"),
    "most_popular": Method("heads.controls:MostPopular", learns=False),
    "recent_popular": Method("heads.controls:RecentPopular", "recent", learns=False),
    "least_popular": Method("heads.controls:LeastPopular", learns=False),
    "random": Method("heads.controls:Random", learns=False),
}


def resolve(path: str) -> Any:
    """Import the member that one of the dicts above names."""
    return pkgutil.resolve_name(f"tailwise.recmodels.{path}")
