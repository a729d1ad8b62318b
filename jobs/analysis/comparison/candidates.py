"""Which models a comparison holds."""

from dataclasses import dataclass
from typing import get_args, get_type_hints

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.registry import METHODS, RERANKERS
from tailwise.recmodels.settings import SWITCHES, ModelSettings

DEFAULT_METHODS = ("dcr", "macr", "iid", "xquad")
CONTROLS = ("penalty", "most_popular", "least_popular")
_SWITCH_OF = {name: kind for kind in SWITCHES for name in get_args(get_type_hints(ModelSettings)[kind])}


@dataclass(frozen=True)
class Candidate:
    """One model of a comparison, with its seeds."""

    role: str
    """``base``, ``method`` or ``control``."""
    configs: list[Config]
    """One per seed, or only one where the seed decides nothing."""

    @property
    def name(self) -> str:
        return "base" if self.role == "base" else self.configs[0].model.name


def candidates(config: Config) -> list[Candidate]:
    """List the base, then the methods, then the controls. All have the base's loss, unless a method names one."""
    base, seeds = config.undebiased(), range(config.seed, config.seed + config.compare.seeds)
    finished = base.model.simple or base.model.blend.in_use  # which leaves only the re-rankers to try
    methods = config.compare.methods or (config.model.name, *(RERANKERS if finished else DEFAULT_METHODS))
    found: dict[str, Candidate] = {}
    for name in ("none", *sorted((*methods, *CONTROLS), key=CONTROLS.__contains__)):
        one = _configured(base, name)
        role = "base" if one.model.name == "none" else "control" if one.model.name in CONTROLS else "method"
        configs = [one.updated({"seed": seed}) for seed in (seeds if one.model.seeded else seeds[:1])]
        found.setdefault(one.model.name, Candidate(role, configs))
    return list(found.values())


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
        settings |= {"loss": "auto", "sampler": "uniform", "negatives": None}
    if not METHODS[method].learns:
        base = base.before_reranking()  # a control joins no blend
    return base.updated({"model": {"method": method} | settings})


def _switch_of(name: str) -> str | None:
    return "reranker" if name in RERANKERS else _SWITCH_OF.get(name)
