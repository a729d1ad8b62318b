"""Every backbone, loss, method and re-ranker by name: ours, and those of installed plug-ins."""

import pkgutil
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, TypeVar

from tailwise.recmodels.settings import methods, simple, two_stage
from tailwise.recmodels.settings.entries import (
    Backbone,
    Entry,
    Loss,
    Member,
    Method,
    Regulariser,
    Reranker,
    Solver,
    Span,
)

E = TypeVar("E", bound=Entry)
_KINDS: dict[str, tuple[type[Entry], ...]] = {
    "backbones": (Backbone, Solver),
    "methods": (Method,),
    "losses": (Loss,),
    "rerankers": (Reranker,),
}
"""What each group of entry points, ``tailwise.backbones`` and so on, may hold."""


class Registry(dict[str, E]):
    """A dict of our own entries, in which a plug-in can be looked up too. Only a plug-in that is named is imported.

    An ``unlisted`` entry is found by its name, but is left out wherever all entries are gone through.
    """

    def __init__(self, group: str, kind: type[E], own: dict[str, E], unlisted: dict[str, E] | None = None) -> None:
        super().__init__(own)
        self._group, self._kind, self._unlisted = group, kind, unlisted or {}

    def __missing__(self, name: str) -> E:
        if name in self._unlisted:
            return self._unlisted[name]
        if name not in self:
            raise KeyError(name)
        found = plugin(name)
        assert isinstance(found, self._kind)
        return found

    def __contains__(self, name: object) -> bool:
        if super().__contains__(name) or name in self._unlisted:
            return True
        installed = name not in _own_names() and name in _installed(self._group).names
        return installed and isinstance(plugin(str(name)), self._kind)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def names(self) -> list[str]:
        """List what a user can choose, without importing any plug-in."""
        return [*self, *sorted(_installed(self._group).names - _own_names())]


_SMALL, _WEIGHT, _RECENCY = Span(1e-4, 0.1, log=True), Span(0.002, 0.4, log=True), Span(0.0, 1.5)
_DCR_SPACE = {"alpha": _WEIGHT, "beta": _WEIGHT, "gamma": _WEIGHT}
_FEEDBACK = Method(loss="squared", only_loss=True, sampler="debiasing.heads.feedback:Skipped", needs_skipped=True)

BACKBONES = Registry(
    "backbones",
    Backbone,
    {
        "sasrec": Backbone("backbones.sasrec:SASRec"),
        "esasrec": Backbone("backbones.esasrec:ESASRec"),
        "hstu": Backbone("backbones.hstu:HSTU", timed=True),
        "bert4rec": Backbone("backbones.bert4rec:BERT4Rec", masked=True),
        "gru4rec": Backbone("backbones.gru4rec:GRU4Rec"),
        "nextitnet": Backbone("backbones.nextitnet:NextItNet"),
        "mf": Backbone(),
        "lightgcn": Backbone(tables="backbones.lightgcn:GraphTables"),
    },
)

SIMPLE_BACKBONES = Registry(
    "backbones",
    Solver,
    {
        "als": Solver(
            "sources.als:ALS",
            random=True,
            settings=simple.ALSSettings,
            space={
                "factors": Span(16, 256, log=True),
                "ridge": Span(1.0, 300.0, log=True),
                "confidence": Span(0.5, 40.0, log=True),
                "recency": _RECENCY,
            },
        ),
        "ease": Solver(
            "sources.ease:EASE",
            dense=True,
            settings=simple.EASESettings,
            space={"ridge": Span(10.0, 5000.0, log=True), "recency": _RECENCY},
        ),
        "itemknn": Solver(
            "sources.itemknn:ItemKNN",
            settings=simple.ItemKNNSettings,
            space={"neighbours": Span(20, 1000, log=True), "damping": Span(0.0, 0.7), "recency": _RECENCY},
        ),
    },
    unlisted={
        "given": Solver("sources.given:Given", settings=simple.GivenSettings),
        "two_stage": Solver(
            "ranking.two_stage:TwoStage",
            random=True,
            settings=two_stage.TwoStageSettings,
            space={"minutes": Span(0.1, 3.0, log=True)},
        ),
    },
)

LOSSES = Registry(
    "losses",
    Loss,
    {
        "bce": Loss("losses.ranking:bce"),
        "bpr": Loss("losses.ranking:bpr", pairwise=True),
        "squared": Loss("losses.ranking:squared"),
        "gbce": Loss("losses.ranking:gbce", "batching.samplers:SharedNegatives", 256, calibrated=True),
        "sampled_softmax": Loss("losses.ranking:softmax", "batching.samplers:SharedNegatives", 256, any_sampler=True),
        "corrected_softmax": Loss(
            "losses.ranking:softmax", "batching.samplers:SharedNegatives", 256, any_sampler=True, exact_positive=True
        ),
        "softmax": Loss("losses.ranking:softmax", "batching.samplers:EveryItem", exhaustive=True),
    },
)

REGULARISERS = {
    "iid": Regulariser(
        "debiasing.regularisers:IID",
        settings=methods.IIDSettings,
        space={"orthogonality": _WEIGHT, "neutrality": _WEIGHT},
    ),
    "pid": Regulariser("debiasing.regularisers:PID", settings=methods.PIDSettings, space={"alpha": _WEIGHT}),
}

RERANKERS = Registry(
    "rerankers",
    Reranker,
    {
        "penalty": Reranker("policy.rerankers.penalty:penalised", settings=methods.PenaltySettings),
        "xquad": Reranker(
            "policy.rerankers.xquad:XQuAD", pointwise=False, knob_limits=(0, 1), settings=methods.XQuADSettings
        ),
        "centring": Reranker(
            "policy.rerankers.centring:Centring", learns_costs=True, settings=methods.CentringSettings
        ),
        "allocation": Reranker(
            "policy.rerankers.allocation:Allocation", learns_costs=True, settings=methods.AllocationSettings
        ),
        "prices": Reranker("policy.rerankers.prices:ItemPrices", learns_costs=True, settings=methods.PriceSettings),
        "quality": Reranker(
            "policy.rerankers.quality:Quality", learns_costs=True, needs_traffic=True, settings=methods.QualitySettings
        ),
    },
)

METHODS = Registry(
    "methods",
    Method,
    {
        "none": Method(),
        "dcr": Method("debiasing.heads.dcr:DCR", "dcr", settings=methods.DCRSettings, space=_DCR_SPACE),
        "dcr_var0": Method("debiasing.heads.dcr:InterestOnly", "dcr", settings=methods.DCRSettings, space=_DCR_SPACE),
        "dcr_var1": Method("debiasing.heads.dcr:SummedAlone", "dcr", settings=methods.DCRSettings, space=_DCR_SPACE),
        "dcr_var2": Method("debiasing.heads.dcr:SummedMatches", "dcr", settings=methods.DCRSettings, space=_DCR_SPACE),
        "macr": Method(
            "debiasing.heads.macr:MACR", "macr", settings=methods.MACRSettings, space={"alpha": _SMALL, "beta": _SMALL}
        ),
        "dice": Method(
            "debiasing.heads.dice:DICE",
            "dice",
            loss="bpr",
            sampler="debiasing.heads.dice:MarginSampler",
            settings=methods.DICESettings,
            space={"weight": _WEIGHT, "discrepancy": _SMALL},
        ),
        "pd": Method("debiasing.heads.pd:PD", "pd", loss="bpr", settings=methods.PDSettings, space={"gamma": _WEIGHT}),
        "pda": Method(
            "debiasing.heads.pd:PDA", "pd", loss="bpr", settings=methods.PDSettings, space={"gamma": _WEIGHT}
        ),
        "biastower": Method("debiasing.heads.biastower:BiasTower"),
        "cause": Method("debiasing.heads.cause:CausE", "cause", settings=methods.CausESettings, space={"pull": _SMALL}),
        "ips": Method(weighting="ips", loss="bpr"),
        "ips_c": Method(weighting="ips_c", loss="bpr"),
        "ips_cn": Method(weighting="ips_cn", loss="bpr"),
        "ipw_bce": Method(weighting="ipw", only_loss=True),
        "ipw_bpr": Method(weighting="ipw", loss="bpr", only_loss=True),
        "feedback": replace(_FEEDBACK, head="debiasing.heads.feedback:Feedback"),
        "feedback_ips": replace(_FEEDBACK, head="debiasing.heads.feedback:Weighted", needs_traffic=True),
        "feedback_dr": replace(_FEEDBACK, head="debiasing.heads.feedback:DoublyRobust", needs_traffic=True),
        "iid": Method(regulariser="iid"),
        "pid": Method("debiasing.heads.pid:FrozenColumn", regulariser="pid", dot_only=True),
        "pid_released": Method(
            "debiasing.heads.pid:ProbedColumn",
            "pid",
            dot_only=True,
            settings=methods.PIDSettings,
            space={"alpha": _WEIGHT},
        ),
        "penalty": Method(reranker="penalty"),
        "xquad": Method(reranker="xquad"),
        "centring": Method(reranker="centring"),
        "allocation": Method(reranker="allocation"),
        "quality": Method(reranker="quality"),
        "most_popular": Method("debiasing.heads.controls:MostPopular", learns=False),
        "recent_popular": Method(
            "debiasing.heads.controls:RecentPopular", "recent", learns=False, settings=methods.RecentSettings
        ),
        "least_popular": Method("debiasing.heads.controls:LeastPopular", learns=False),
        "random": Method("debiasing.heads.controls:Random", learns=False, random=True),
    },
)


def resolve(path: Member | Regulariser | Reranker) -> Any:
    """Import the class or function that an entry names."""
    member = path.member if isinstance(path, Regulariser | Reranker) else path
    return pkgutil.resolve_name(f"tailwise.recmodels.{member}") if isinstance(member, str) else member


def is_plugin(name: str) -> bool:
    """Tell whether an installed plug-in has this name. Our own names cannot be taken."""
    return name not in _own_names() and any(name in _installed(group).names for group in _KINDS)


@cache
def plugin(name: str) -> Entry:
    """Import the plug-in of this name. A config or a model folder holds only names, so it cannot bring code along."""
    points = [(point, kinds) for group, kinds in _KINDS.items() for point in _installed(group).select(name=name)]
    if len(points) != 1:
        raise ValueError(f"{len(points)} installed plug-ins have the name {name!r}, and exactly one must")
    ((point, kinds),) = points
    try:
        entry = point.load()
    except Exception as error:
        raise ValueError(f"the plug-in {name!r} cannot be imported from {point.value}: {error!r}") from error
    if not isinstance(entry, kinds):
        raise ValueError(f"the plug-in {name!r} must be a {' or a '.join(kind.__name__ for kind in kinds)}")
    return replace(entry, section=name) if isinstance(entry, Method) and entry.settings else entry


@cache
def _installed(group: str) -> EntryPoints:
    return entry_points(group=f"tailwise.{group}")


def _own_names() -> set[str]:
    return {
        "auto",
        "blend",
        "given",
        "recent",
        "two_stage",
        *BACKBONES,
        *SIMPLE_BACKBONES,
        *LOSSES,
        *METHODS,
        *RERANKERS,
    }
