"""The whole config, and how presets, files and ``--set`` make one."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError, field_validator
from pydantic_core import ErrorDetails

from tailwise.jobs.config.analysis import CompareSettings, RerankSettings, TuneSettings
from tailwise.jobs.config.catalogue import AttributeSettings, ItemSettings
from tailwise.jobs.config.engines import RaySettings, SparkSettings
from tailwise.jobs.config.operations import CleanSettings, GateSettings, LockSettings
from tailwise.jobs.config.serving import RecommendSettings, ServeSettings
from tailwise.jobs.config.sources import read_file, read_preset, read_setting
from tailwise.jobs.config.training import AutoSettings, TrackSettings
from tailwise.jobs.config.trees import Tree, flattened, merged, nested, where_default
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import (
    AuditSettings,
    ConfigSection,
    FilterSettings,
    InputSettings,
    PopularitySettings,
    PropensitySettings,
    ShardSettings,
    SimulateSettings,
    SplitSettings,
    TrafficSettings,
    WorldSettings,
    WorthSettings,
)
from tailwise.recmodels.data.query import ExcludeSeen
from tailwise.recmodels.settings.evaluation import EvaluateSettings
from tailwise.recmodels.settings.model import SWITCHES, ModelSettings
from tailwise.recmodels.settings.placements import PlacementSettings
from tailwise.recmodels.settings.registry import SIMPLE_BACKBONES, is_plugin, plugin
from tailwise.recmodels.settings.rules import RuleSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.settings.two_stage import TWO_STAGE

RUN_SECTIONS = {"seed", "exclude_seen", "input", "filter", "split", "shards", "popularity", "propensity"}
RUN_SECTIONS |= {"traffic", "model", "train", "evaluate", "recommend", "rules", "placements", "worth", "items", "users"}


class Config(ConfigSection):
    """Every setting of every job."""

    seed: int = Field(default=0, ge=0, lt=2**31)
    """Of the model and of the simulator."""
    exclude_seen: ExcludeSeen = True
    """Leave a user's history out of their lists, wherever those are made. ``mostly`` allows three repeats in ten."""
    input: InputSettings = InputSettings()
    items: ItemSettings = ItemSettings()
    users: AttributeSettings = AttributeSettings()
    filter: FilterSettings = FilterSettings()
    worth: WorthSettings = WorthSettings()
    split: SplitSettings = SplitSettings()
    traffic: TrafficSettings = TrafficSettings()
    shards: ShardSettings = ShardSettings()
    popularity: PopularitySettings = PopularitySettings()
    propensity: PropensitySettings = PropensitySettings()
    model: ModelSettings = ModelSettings()
    auto: AutoSettings = AutoSettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    recommend: RecommendSettings = RecommendSettings()
    rules: RuleSettings = RuleSettings()
    placements: dict[str, PlacementSettings | None] = Field(default_factory=dict)
    """By their names. ``null`` takes one away."""
    serve: ServeSettings = ServeSettings()
    gate: GateSettings = GateSettings()
    clean: CleanSettings = CleanSettings()
    lock: LockSettings = LockSettings()
    track: TrackSettings = TrackSettings()
    compare: CompareSettings = CompareSettings()
    rerank: RerankSettings = RerankSettings()
    tune: TuneSettings = TuneSettings()
    audit: AuditSettings = AuditSettings()
    simulate: SimulateSettings = SimulateSettings()
    world: WorldSettings = WorldSettings()
    spark: SparkSettings = SparkSettings()
    ray: RaySettings = RaySettings()

    @field_validator("model")
    @classmethod
    def _check_plugins(cls, model: ModelSettings) -> ModelSettings:
        """Check each plug-in's settings, and write out its defaults, which its next version may change."""
        names = dict.fromkeys([*model.plugins, *filter(is_plugin, model.entries)])
        checked = {name: _plugin_settings(name, model.plugins.get(name, {})) for name in names}
        return replace(model, plugins={name: settings for name, settings in checked.items() if settings})

    @field_validator("model")
    @classmethod
    def _one_name_for_a_sampler(cls, model: ModelSettings) -> ModelSettings:
        """Write ``auto`` for ``uniform`` under the losses for which the two are the same."""
        same = model.sampler == "uniform" and model.parts.loss != "sampled_softmax"
        return replace(model, sampler="auto") if same else model

    @field_validator("placements")
    @classmethod
    def _check_placements(cls, named: dict[str, PlacementSettings | None]) -> dict[str, PlacementSettings]:
        if named.get("for_you"):
            raise ValueError("for_you is the run's own list, which the keys of recommend and rules shape")
        return {name: own for name, own in named.items() if own is not None}

    @property
    def own_placements(self) -> dict[str, PlacementSettings]:
        return {name: own for name, own in self.placements.items() if own is not None}

    @property
    def automatic(self) -> bool:
        """Whether no ``model`` key was given, so that the lake's choice stands in for ``model``."""
        return "model" not in self.model_fields_set

    def portable(self) -> Tree:
        """What is stored with a run. The rest belongs to a machine or to one command, and may hold credentials."""
        return self.model_dump(mode="json", include=RUN_SECTIONS)

    def changed(self, *settings: str) -> "Config":
        """Apply some ``key=value`` settings, as a user writes them, to a copy."""
        return self._derived({}, settings)

    def updated(self, tree: Tree) -> "Config":
        """Give a copy these values. A key may be dotted."""
        return self._derived(nested(tree), ())

    def with_sections(self, sections: Tree) -> "Config":
        """Give a copy these sections, whole, in place of its own."""
        return load_config(base=self.model_dump(mode="json", include=self.model_fields_set) | sections)

    def with_defaults(self, defaults: Tree) -> "Config":
        """A copy with these values for the keys that are at their own defaults."""
        return self.updated(where_default(defaults, self.model_dump(mode="json"), Config().model_dump(mode="json")))

    def undebiased(self) -> "Config":
        """The base: the same backbone and loss with no debiasing."""
        switched_off = dict.fromkeys(("method", *SWITCHES), "none")
        return self.updated({"model": switched_off | {"fixed_knob": None, "loss": self.model.parts.loss}})

    def before_reranking(self) -> "Config":
        """The model that this one takes over: without its blend, its re-ranker and its fixed knob."""
        return self.updated({"model": asdict(self.model.first_stage)})

    def _derived(self, tree: Tree, settings: Sequence[str]) -> "Config":
        own = self.model_dump(mode="json", include=self.model_fields_set)  # so that the copy is automatic if this is
        return load_config(settings=settings, base=merged(own, tree))


def load_config(
    preset: str | None = None,
    file: Path | None = None,
    settings: Sequence[str] | Mapping[str, Any] = (),
    base: Tree | None = None,
) -> Config:
    """Make a config of ``base``, the preset, the file and each setting in turn, of which later ones win."""
    tree = merged(base or {}, given_tree(preset, file, settings))
    if isinstance(model := tree.get("model"), dict) and TWO_STAGE in model and "backbone" not in model:
        raise InputError(
            f"model.{TWO_STAGE} needs model.backbone={TWO_STAGE}, as any model key leaves the default model; "
            "that one takes auto.minutes and auto.sample_events"
        )
    try:
        if isinstance(model, dict) and str(model.get("backbone")) in SIMPLE_BACKBONES:
            tree = merged({"model": {"method": "none"}}, tree)  # DCR, the default, needs a loss
        config = Config.model_validate(tree)
    except ValidationError as error:
        if not (lists := dict(filter(None, map(_list_of_one, error.errors())))):
            raise InputError("; ".join(dict.fromkeys(map(_explain, error.errors())))) from error
        config = load_config(settings=lists, base=tree)
    except ValueError as error:  # of a plug-in that cannot be imported
        raise InputError(f"model: {error}") from error
    if switched := _switches_on_numbers(tree, config):
        config = load_config(settings=dict.fromkeys(switched), base=tree)
    return config


def given_tree(preset: str | None, file: Path | None, settings: Sequence[str] | Mapping[str, Any]) -> Tree:
    """Give the keys that a preset, a file and some settings name, unchecked."""
    trees = [{} if preset is None else read_preset(preset), {} if file is None else read_file(file)]
    trees += [nested(settings)] if isinstance(settings, Mapping) else map(read_setting, settings)
    return reduce(merged, trees)


def _switches_on_numbers(tree: Tree, config: Config) -> list[str]:
    """Find the keys where ``off`` was taken for the number 0. It means no value, and ``on`` means nothing."""
    given = {key: value for key, value in flattened(tree) if isinstance(value, bool)}
    keys = [key for key, value in flattened(config.model_dump()) if key in given and type(value) in (int, float)]
    for key in filter(given.get, keys):
        raise InputError(f"{key} takes a number, not true")
    return keys


def config_keys(tree: Tree | None = None, prefix: str = "") -> Iterator[str]:
    return (key for key, _ in flattened(tree or Config().model_dump(), prefix))


def _plugin_settings(name: str, given: Tree) -> Tree:
    if not is_plugin(name):
        raise ValueError(f"plugins.{name}: no installed plug-in has this name")
    kind = plugin(name).settings
    keys = [each.name for each in fields(kind)] if kind else []
    for key in given.keys() - set(keys):
        raise ValueError(f"plugins.{name}.{key} is unknown; the plug-in has {', '.join(keys) or 'no settings'}")
    if kind is None:
        return {}
    try:
        return dict(TypeAdapter(kind).dump_python(TypeAdapter(kind).validate_python(given), mode="json"))
    except ValidationError as error:
        raise ValueError(f"plugins.{name}.{_explain(error.errors()[0])}") from None


def _list_of_one(error: ErrorDetails) -> tuple[str, list[Any]] | None:
    """Give the setting that is meant by a lone value where a list belongs."""
    key, value = ".".join(map(str, error["loc"])), error["input"]
    lone = error["type"] == "tuple_type" and isinstance(value, str | int | float) and "," not in str(value)
    return (key, [value]) if lone and key in config_keys() else None


def _instead(key: str) -> str:
    """Name the key that a wrong one may stand for, or else those that its section has."""
    known, (section, _, name) = list(config_keys()), key.rpartition(".")
    beside = {
        own.removeprefix(section and f"{section}."): own for own in known if own.startswith(section and f"{section}.")
    }
    misspelt = [beside[own] for own in difflib.get_close_matches(name, beside, 1, 0.75)]
    misplaced = [own for own in known if own.rpartition(".")[2] == name]
    alike = difflib.get_close_matches(key, misplaced, 3, 0) or (
        [] if beside else difflib.get_close_matches(key, known, 1, 0.85)
    )
    if meant := misspelt or alike:
        return f"did you mean {' or '.join(meant)}?"
    names = dict.fromkeys(own.partition(".")[0] for own in beside or known)
    return f"{section if beside and section else 'the config'} has {', '.join(names)}"


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        if isinstance(error["input"], dict) and error["input"]:  # a misspelt section
            key = next(config_keys(error["input"], f"{key}."))
        return f"unknown config key {key}; {_instead(key)}"
    if error["type"] == "value_error":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    if (above := key.rpartition(".")[0]) in config_keys() and error["loc"][-1] in ("bool", "int", "float", "str"):
        key = above  # pydantic names each type of a union
    if error["loc"][0] == "exclude_seen":
        return f"exclude_seen takes true, false or mostly, not {error['input']!r}"
    if error["type"] == "tuple_type":
        return f"{key}: write a list as [a, b], not {error['input']!r}"
    if error["type"].startswith("date"):
        return f"{key}: write a date as 2025-03-31, not {error['input']!r}"
    if key.startswith("spark.conf"):  # whose values may be credentials
        return f"{key}: {error['msg']}"
    return f"{key}: {error['msg']}, not {error['input']!r}"
