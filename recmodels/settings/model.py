"""Settings of a model: its backbone, its method and all that joins them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tailwise.recmodels.settings import methods, simple
from tailwise.recmodels.settings.entries import Backbone, Entry, Method, Solver
from tailwise.recmodels.settings.registry import (
    BACKBONES,
    LOSSES,
    METHODS,
    REGULARISERS,
    RERANKERS,
    SIMPLE_BACKBONES,
    is_plugin,
    plugin,
)
from tailwise.recmodels.settings.sections import Section, bounded
from tailwise.recmodels.settings.two_stage import TWO_STAGE, TwoStageSettings

SWITCHES = ("weighting", "regulariser", "reranker")
"""The kinds of debiasing that can join any method."""


@dataclass(frozen=True)
class ModelSettings(Section):
    """What a model is: its backbone, its loss, its kinds of debiasing, and the sizes of each."""

    backbone: str = "sasrec"
    """What encodes users and items."""
    method: str = "dcr"
    """The debiasing method."""
    weighting: Literal["none", "ips", "ips_c", "ips_cn", "ipw"] = "none"
    """Adds inverse-propensity weights to the method's loss."""
    normalise_weights: bool = True
    """Scale those weights to a mean of 1 over the training events, so that the loss's other terms keep their share."""
    regulariser: Literal["none", "iid"] = "none"
    """Adds a term on the item table to the method's loss."""
    reranker: str = "none"
    """Adds a step after the method's finished scores."""
    loss: str = "auto"
    """The recommendation loss. ``auto`` is the one that the method was published with."""
    negatives: int | None = bounded(None, ge=1)
    """Per positive. Default: 1 for BCE and BPR, 256 for gBCE and sampled softmax."""
    sampler: Literal["auto", "uniform", "popularity", "mixed"] = "auto"
    """Of sampled softmax. ``mixed`` draws half of the negatives each way, as ``auto`` does in a large catalogue."""
    log_q: bool = True
    """Correct sampled softmax for its sampler. Without that, popular negatives act as a popularity penalty."""
    calibration: float = bounded(0.75, ge=0, le=1)
    """gBCE's t: 0 is BCE, and 1 aims at true probabilities."""
    matching: Literal["dot", "cosine", "mlp"] = "dot"
    """How a user's vector meets an item's."""
    temperature: float = bounded(0.05, gt=0)
    """Divides a cosine."""
    width: int = bounded(50, ge=1, le=1 << 16)
    """Length of an item's vector."""
    user_width: int | None = bounded(None, ge=1, le=1 << 16)
    """Gives a sequential backbone a user table of this width too (DCR Eq. 6)."""
    item_encoder: Literal["ids", "features"] = "ids"
    """``features`` adds a vector learned from the catalogue's columns to each item's own."""
    user_encoder: Literal["ids", "features"] = "ids"
    """Likewise from users' attributes, for a model with a user table."""
    feature_rows: int = bounded(1 << 14, ge=1)
    """The size of the table into which an encoder hashes categories, tags and words."""
    id_dropout: float = bounded(0.2, ge=0, le=1)
    """The share of ids that a training step hides from an encoder, so that features learn to stand alone."""
    max_len: int = bounded(50, ge=1)
    """How many of the newest items a sequential backbone reads."""
    windows: Literal["all", "last"] = "all"
    """Learn from a whole history, cut into windows of ``max_len``, or only from its newest window."""
    mask_share: float = bounded(0.2, gt=0, lt=1)
    """The share of a window that BERT4Rec hides in training."""
    time_gaps: bool = False
    """Give HSTU its bias for the time between two events."""
    blocks: int = bounded(2, ge=1)
    """Depth of a sequential backbone, or LightGCN's layers."""
    heads: int = bounded(1, ge=1)
    """Attention heads."""
    dropout: float = bounded(0.2, ge=0, le=0.99)
    """Dropout rate of a sequential backbone."""
    fixed_knob: float | None = None
    """Rank with this value of the knob, not validation's best. The weights stay those that training chose."""
    dcr: methods.DCRSettings = methods.DCRSettings()
    iid: methods.IIDSettings = methods.IIDSettings()
    pid: methods.PIDSettings = methods.PIDSettings()
    macr: methods.MACRSettings = methods.MACRSettings()
    dice: methods.DICESettings = methods.DICESettings()
    pd: methods.PDSettings = methods.PDSettings()
    cause: methods.CausESettings = methods.CausESettings()
    recent: methods.RecentSettings = methods.RecentSettings()
    penalty: methods.PenaltySettings = methods.PenaltySettings()
    xquad: methods.XQuADSettings = methods.XQuADSettings()
    centring: methods.CentringSettings = methods.CentringSettings()
    quality: methods.QualitySettings = methods.QualitySettings()
    allocation: methods.AllocationSettings = methods.AllocationSettings()
    prices: methods.PriceSettings = methods.PriceSettings()
    given: simple.GivenSettings = simple.GivenSettings()
    als: simple.ALSSettings = simple.ALSSettings()
    ease: simple.EASESettings = simple.EASESettings()
    itemknn: simple.ItemKNNSettings = simple.ItemKNNSettings()
    two_stage: TwoStageSettings = TwoStageSettings()
    blend: simple.BlendSettings = simple.BlendSettings()
    plugins: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)
    """The settings of plug-ins, each under its name."""

    def __post_init__(self) -> None:
        for key, name, known in (
            ("backbone", self.backbone, dict.fromkeys([*BACKBONES, *SIMPLE_BACKBONES, TWO_STAGE, *BACKBONES.names()])),
            ("method", self.method, METHODS.names()),
            ("loss", self.loss, ["auto", *LOSSES.names()]),
            ("reranker", self.reranker, ["none", *RERANKERS.names()]),
        ):
            if name not in known and not (key == "backbone" and self.given.scores and name in SIMPLE_BACKBONES):
                raise ValueError(f"{key} {name!r} is unknown; choose one of {', '.join(known)}, or install its plug-in")
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if reason := self._why_meaningless():
            raise ValueError(reason)

    def _why_meaningless(self) -> str | None:
        method, parts = METHODS[self.method], self.parts
        backbone, loss = BACKBONES.get(self.backbone, Backbone()), LOSSES[parts.loss]
        for kind in SWITCHES:
            if getattr(method, kind) not in ("none", getattr(parts, kind)):
                return f"{self.method} has its own {kind}, so {kind} cannot be {getattr(self, kind)}"
        if method.only_loss and parts.loss != method.loss:
            other = f"; for these weights on {self.loss}, use method none with weighting ipw"
            return f"{self.method} names its loss{other if method.weighting == 'ipw' else ''}"
        if not method.learns and {parts.weighting, parts.regulariser} != {"none"}:
            return f"{self.method} learns nothing, so it has no loss for a weighting or a regulariser to change"
        if self.simple and (method.head, parts.weighting, parts.regulariser) != (Method().head, "none", "none"):
            return f"{self.backbone} has no loss for {self.name} to change; use method none, or a re-ranker"
        if self.backbone in self.partners and method.learns:
            return f"{self.backbone} is the backbone, so its weight is blend.own, not blend.{self.backbone}"
        if parts.reranker == "prices" and not self.ranks_candidates:
            return f"prices need the chances of {TWO_STAGE}, and {self.backbone} has only scores; use allocation"
        if self.simple and self.featured:
            return f"{self.backbone} has no encoder for features; it scores new items by their content without one"
        if self.user_encoder == "features" and not self.user_table_width:
            return f"{self.backbone} has no user table for user_encoder to add to; set user_width"
        if self.time_gaps and not backbone.timed:
            return f"time_gaps is for hstu, not {self.backbone}"
        if backbone.masked and self.max_len < 2:
            return f"{self.backbone} keeps one slot for the item to come, so max_len must be 2 or more"
        if self.user_width and not self.sequential:
            return f"user_width is for sequential backbones: the users of {self.backbone} have `width`"
        if self.sampler not in ("auto", "uniform") and not loss.any_sampler:
            return f"sampler {self.sampler} is for sampled_softmax: {parts.loss} cannot correct for it"
        if self.negatives and loss.exhaustive:
            return "softmax takes every item as a negative; for fewer, use sampled_softmax"
        if method.dot_only and (self.matching != "dot" or self.width < 2):
            return "PID's frozen column adds to a score only in a dot product, of width 2 or more"
        if self.fixed_knob is not None and not self.knob:
            return f"{self.name} has no knob for fixed_knob to set"
        limits = parts.reranker != "none" and RERANKERS[parts.reranker].knob_limits
        if limits and self.fixed_knob is not None and not limits[0] <= self.fixed_knob <= limits[1]:
            return f"{parts.reranker}'s fixed_knob must be from {limits[0]:g} to {limits[1]:g}"
        return None

    @property
    def parts(self) -> Method:
        """The method with the switches and the loss filled in."""
        chosen: dict[str, Any] = {kind: getattr(self, kind) for kind in (*SWITCHES, "loss")}
        if self.simple:
            chosen |= {"head": SIMPLE_BACKBONES[self.backbone].head, "section": self.backbone}
        return replace(METHODS[self.method], **{k: name for k, name in chosen.items() if name not in ("none", "auto")})

    @property
    def name(self) -> str:
        """The method and whatever the switches add to it."""
        switched = [getattr(self, kind) for kind in SWITCHES if getattr(METHODS[self.method], kind) == "none"]
        return " + ".join(name for name in (self.method, *switched) if name != "none") or "none"

    @property
    def under_softmax(self) -> bool:
        """Whether the loss is a full or a sampled softmax."""
        return self.parts.loss.endswith("softmax")

    @property
    def knob(self) -> str | None:
        """The key, below ``model``, of the grid that validation sweeps. A later stage leaves its model's alone."""
        if self.blend.in_use and self.parts.reranker == "none":
            return None
        owner = self.parts.section if self.parts.reranker == "none" else self.parts.reranker
        name = getattr(self.section(owner), "KNOB", None) if owner else None
        return name and owner and f"{self.key_of(owner)}.{name}"

    @property
    def knobs(self) -> tuple[float, ...]:
        """The values among which validation chooses."""
        if self.fixed_knob is not None:
            return (self.fixed_knob,)
        if not self.knob:
            return (0.0,)
        *_, owner, name = self.knob.split(".")
        return tuple(getattr(self.section(owner), name))

    @property
    def entries(self) -> dict[str, Entry]:
        """The registry's entries that make up this model, each by the name under which its settings stand."""
        parts, backbones = self.parts, SIMPLE_BACKBONES if self.backbone in SIMPLE_BACKBONES else BACKBONES
        found: dict[str, Entry] = {self.backbone: backbones[self.backbone], parts.loss: LOSSES[parts.loss]}
        found[METHODS[self.method].section or self.method] = METHODS[self.method]
        for name, registry in ((parts.regulariser, REGULARISERS), (parts.reranker, RERANKERS)):
            if name != "none":
                found[name] = registry[name]
        return found | self.solvers

    def section(self, name: str) -> Any:
        """Give the settings of the backbone, method, loss or re-ranker of this name. None if it has none."""
        if not is_plugin(name):
            return getattr(self, name, None)
        kind, given = plugin(name).settings, self.plugins.get(name, {})
        return kind and kind(**{key: tuple(each) if isinstance(each, list) else each for key, each in given.items()})

    @staticmethod
    def key_of(name: str) -> str:
        """Give the config key, below ``model``, of ``section(name)``."""
        return f"plugins.{name}" if is_plugin(name) else name

    @property
    def learns(self) -> bool:
        """Whether it is trained in epochs. A control, a simple backbone and a later stage are not."""
        return self.parts.learns and not self.simple and not self.takes_over

    @property
    def simple(self) -> bool:
        """Whether a simple backbone gives the scores. A control ignores its backbone."""
        return self.backbone in SIMPLE_BACKBONES and METHODS[self.method].learns

    @property
    def ranks_candidates(self) -> bool:
        """Whether the two-stage model gives the scores."""
        return self.simple and self.backbone == TWO_STAGE

    @property
    def trains(self) -> bool:
        """Whether its fit takes gradient steps, which a group of workers or a GPU can share."""
        return self.learns or (self.ranks_candidates and not self.takes_over)

    @property
    def partners(self) -> tuple[str, ...]:
        """The simple backbones that the blend adds."""
        return tuple(name for name in SIMPLE_BACKBONES if getattr(self.blend, name, 0))

    @property
    def solved(self) -> tuple[str, ...]:
        """The simple backbones in the model: its own, if it is one, and its partners."""
        return (self.backbone, *self.partners) if self.simple else self.partners

    @property
    def solvers(self) -> dict[str, Solver]:
        """The entries of those simple backbones."""
        return {name: SIMPLE_BACKBONES[name] for name in self.solved}

    @property
    def dense(self) -> list[str]:
        """The simple backbones in the model that hold items × items weights."""
        return [name for name, solver in self.solvers.items() if solver.dense]

    @property
    def seeded(self) -> bool:
        """Whether another seed gives another model."""
        return self.first_stage.learns or self.parts.random or any(each.random for each in self.solvers.values())

    @property
    def pointwise(self) -> bool:
        """Whether an item has a score of its own, apart from the list in which it stands."""
        return self.parts.reranker == "none" or RERANKERS[self.parts.reranker].pointwise

    @property
    def needs_traffic(self) -> bool:
        """Whether it learns from reactions to random traffic."""
        parts = self.parts
        return parts.needs_traffic or (parts.reranker != "none" and RERANKERS[parts.reranker].needs_traffic)

    @property
    def title(self) -> str:
        """The backbone with its partners, and the method."""
        return f"{'+'.join((self.backbone, *self.partners))}/{self.name}"

    @property
    def first_stage(self) -> "ModelSettings":
        """The model that this one takes over: without its blend, its re-ranker and its fixed knob."""
        method = "none" if METHODS[self.method].reranker != "none" else self.method
        return replace(self, method=method, reranker="none", fixed_knob=None, blend=simple.BlendSettings())

    @property
    def takes_over(self) -> bool:
        """A blend, a re-ranker and a fixed knob start from a finished model."""
        return self.parts.reranker != "none" or self.fixed_knob is not None or self.blend.in_use

    @property
    def sequential(self) -> bool:
        return BACKBONES.get(self.backbone, Backbone()).encoder is not None

    @property
    def featured(self) -> bool:
        """Whether an encoder reads the attributes of items or of users."""
        return "features" in (self.item_encoder, self.user_encoder)

    @property
    def knows_users(self) -> bool:
        """Whether the model holds anything of single users."""
        return bool(self.user_table_width) or self.backbone == "given"

    @property
    def rows_alone(self) -> bool:
        """Whether it learns a user table in which each row is read only for its own user. A plug-in may read all."""
        plain = self.learns and BACKBONES[self.backbone].tables == Backbone().tables and self.user_encoder == "ids"
        return plain and bool(self.user_table_width) and not any(map(is_plugin, self.entries))

    @property
    def user_table_width(self) -> int | None:
        """None for a model with no user table."""
        return self.user_width if self.sequential or self.simple else self.width
