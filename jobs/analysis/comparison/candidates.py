"""Which models a comparison holds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import inf
from typing import get_args, get_type_hints

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.settings.model import SWITCHES, ModelSettings
from tailwise.recmodels.settings.registry import METHODS, RERANKERS, SIMPLE_BACKBONES

DEFAULT_METHODS = ("dcr", "macr", "iid", "xquad")
CONTROLS = ("penalty", "most_popular", "least_popular")
_OTHER_BACKBONES = {"itemknn": inf, "als": inf, "ease": 10_000}
"""Those that join by default, each up to so many items."""
_MOST_EVENTS = 50_000_000
"""Past this they do not, as one worker would hold all events."""
_SWITCH_OF = {name: kind for kind in SWITCHES for name in get_args(get_type_hints(ModelSettings)[kind])}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model of a comparison, with its seeds."""

    role: str
    """``base``, ``method`` or ``control``."""
    configs: list[Config]
    """One per seed, or only one where the seed decides nothing."""
    backbone: str | None = None
    """Where it is not the base's."""

    @property
    def name(self) -> str:
        method = "base" if self.role == "base" else self.configs[0].model.name
        return f"{self.backbone}/{method}" if self.backbone else method

    def at(self, knob: float) -> list[Config]:
        """Give each seed's config with the knob fixed, if it has one."""
        return [each.updated({"model.fixed_knob": knob}) if each.model.knob else each for each in self.configs]


@dataclass(frozen=True)
class DatasetScale:
    """The size of a dataset, which decides the default candidates."""

    items: int = 0
    events: int = 0
    traffic: bool = False
    """Whether random traffic chooses."""


def candidates(
    config: Config, dataset: DatasetScale | None = None, controls: Sequence[str] = CONTROLS
) -> list[Candidate]:
    """List the base, then the methods, then the controls. All have the base's loss, unless a method names one."""
    base, seeds = config.undebiased(), range(config.seed, config.seed + config.compare.seeds)
    methods = config.compare.methods or _default_methods(config, dataset or DatasetScale())
    found: dict[str, Candidate] = {}
    for name in ("none", *sorted((*methods, *controls), key=controls.__contains__)):
        backbone, _, method = (part.strip() for part in name.rpartition("/"))
        other = backbone if backbone and (backbone != base.model.backbone or base.model.blend.in_use) else None
        one = _configured(_on(base, other) if other else base, method)
        role = "base" if one.model.name == "none" else "control" if one.model.name in controls else "method"
        configs = [one.updated({"seed": seed}) for seed in (seeds if one.model.seeded else seeds[:1])]
        candidate = Candidate("method" if other else role, configs, other)
        found.setdefault(candidate.name, candidate)
    return list(found.values())


def _default_methods(config: Config, dataset: DatasetScale) -> list[str]:
    finished = config.model.simple or config.model.blend.in_use  # which leaves only the re-rankers to try
    methods = [config.model.name, *(("xquad",) if finished else DEFAULT_METHODS)]
    if config.compare.rule == "least_bias":
        return methods
    rerankers = ["centring", *(["quality"] if dataset.traffic and not config.train.refit else [])]
    methods.append("allocation")
    others = [
        name for name, most in _OTHER_BACKBONES.items() if dataset.items <= most and dataset.events <= _MOST_EVENTS
    ]
    return [*methods, *rerankers, *(f"{backbone}/{reranker}" for backbone in others for reranker in rerankers)]


def _on(base: Config, backbone: str) -> Config:
    """Put the base on another backbone. A simple one takes only the sections of the model's settings."""
    model = asdict(base.before_reranking().model)
    if backbone in SIMPLE_BACKBONES:
        model = asdict(ModelSettings(method="none")) | {key: own for key, own in model.items() if isinstance(own, dict)}
    try:
        return base.updated({"model": model | {"backbone": backbone}})
    except InputError as error:
        raise InputError(f"compare.methods: {error}") from error


def _configured(base: Config, name: str) -> Config:
    method, *switches = (part.strip() for part in name.split("+"))
    if method not in METHODS and _switch_of(method):
        method, switches = "none", [method, *switches]
    kinds = [_switch_of(switch) for switch in switches]
    if method not in METHODS or None in kinds or len(set(kinds)) < len(kinds):
        raise InputError(
            f"compare.methods: {name!r} is not one of {', '.join(METHODS)}, or one of those followed by a weighting, "
            "a regulariser or a re-ranker, as in dcr+iid+penalty"
        )
    settings: Tree = {str(kind): switch for kind, switch in zip(kinds, switches, strict=True)}
    if METHODS[method].only_loss:
        settings |= {"loss": "auto", "sampler": "auto", "negatives": None}
    if not METHODS[method].learns:
        base = base.before_reranking()  # a control joins no blend
    return base.updated({"model": {"method": method} | settings})


def _switch_of(name: str) -> str | None:
    return "reranker" if name in RERANKERS else _SWITCH_OF.get(name)
