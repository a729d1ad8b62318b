"""The whole config, and how presets, files and ``--set`` make one."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from tailwise.jobs.nightly_settings import CleanSettings, GateSettings, LockSettings
from tailwise.jobs.nightly_settings import RecommendSettings as RecommendSettings
from tailwise.jobs.study_settings import CompareSettings, TrackSettings, TuneSettings
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import (
    AuditSettings,
    FilterSettings,
    InputSettings,
    PopularitySettings,
    PropensitySettings,
    Section,
    ShardSettings,
    SimulateSettings,
    SplitSettings,
)
from tailwise.recmodels.registry import SIMPLE_BACKBONES
from tailwise.recmodels.settings import SWITCHES, EvaluateSettings, ModelSettings, TrainSettings

Tree = dict[str, Any]
RUN_SECTIONS = {"seed", "exclude_seen", "input", "filter", "split", "shards", "popularity", "propensity"}
RUN_SECTIONS |= {"model", "train", "evaluate", "recommend"}
EARLIER_DEFAULTS: Tree = {
    "model": {"windows": "last", "normalise_weights": False, "macr": {"alpha": 0.001}},
    "train": {"catalogue": "all", "guard": None, "refit": False},
    "evaluate": {"new_users": False},
}
"""Where the first release acted otherwise than today's defaults do. Its ids and its stored configs mean these."""
_EARLIER_PRESETS: dict[str, Tree] = {"recommended-unordered": {"model": {"weighting": "ips"}}}
"""Likewise what its presets set, and today's leave at the default."""
_DOTTED = ("spark.conf.", "tune.space.")
"""Below these, a key holds dots of its own."""
_PRESETS = resources.files("tailwise.jobs") / "presets"


class SparkSettings(Section):
    master: str | None = None
    """A cluster's URL, such as ``spark://host:7077``. Default: Spark runs inside the command."""
    scratch: str | None = None
    """A folder that a cluster's executors share. Default: one in the lake."""
    memory: str = Field(default="4g", pattern=r"^\d+[mg]$")
    """The JVM's heap, and that of each executor."""
    jars: tuple[Path, ...] = ()
    """Local copies of the jars that `tailwise doctor` lists. With these, nothing is fetched."""
    jar_repository: str | None = None
    """The URL of a Maven mirror to fetch them from, in place of Maven Central."""
    conf: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """Further Spark properties."""


class RaySettings(Section):
    address: str | None = None
    """A cluster's ``host:port``, or ``auto``. Default: Ray runs inside the command."""
    cpus: int | None = Field(default=None, ge=1)
    """How many cores an embedded Ray may use. Default: all."""


class AutoSettings(Section):
    minutes: float | None = Field(default=None, gt=0)
    """About how long the search may take. Default: 1.25 for 100,000 events, and twice that for four times as many."""
    sample_events: int = Field(default=2_000_000, ge=1000)
    """A larger log is searched on a random sample of its users, with about this many events."""
    search_again: bool = False
    """Search on the latest events, although the lake holds a choice."""


class Config(Section):
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Of the model and of the simulator."""
    exclude_seen: bool = True
    """Leave a user's whole history out of their rankings, in validation, evaluation and recommendation alike."""
    input: InputSettings = InputSettings()
    filter: FilterSettings = FilterSettings()
    split: SplitSettings = SplitSettings()
    shards: ShardSettings = ShardSettings()
    popularity: PopularitySettings = PopularitySettings()
    propensity: PropensitySettings = PropensitySettings()
    model: ModelSettings = ModelSettings()
    auto: AutoSettings = AutoSettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    recommend: RecommendSettings = RecommendSettings()
    gate: GateSettings = GateSettings()
    clean: CleanSettings = CleanSettings()
    lock: LockSettings = LockSettings()
    track: TrackSettings = TrackSettings()
    compare: CompareSettings = CompareSettings()
    tune: TuneSettings = TuneSettings()
    audit: AuditSettings = AuditSettings()
    simulate: SimulateSettings = SimulateSettings()
    spark: SparkSettings = SparkSettings()
    ray: RaySettings = RaySettings()
    _earlier: Tree = EARLIER_DEFAULTS

    @property
    def automatic(self) -> bool:
        """Whether no ``model`` key was given, so that the lake's choice stands in for ``model``."""
        return "model" not in self.model_fields_set

    def portable(self) -> Tree:
        """What is stored with a run. The rest belongs to a machine or to one command, and may hold credentials."""
        return self.model_dump(mode="json", include=RUN_SECTIONS)

    def changed(self, *settings: str) -> "Config":
        """A copy with some ``key=value`` settings applied."""
        return self._derived({}, settings)

    def updated(self, tree: Tree) -> "Config":
        """A copy with the values of a tree of keys."""
        return self._derived(tree, ())

    def with_defaults(self, defaults: Tree) -> "Config":
        """A copy with these values for the keys that are at their own defaults."""
        return self.updated(_where_default(defaults, self.model_dump(mode="json"), Config().model_dump(mode="json")))

    def as_first_release(self) -> "Config":
        """What the first release made of the same preset, file and settings."""
        return self.with_defaults(self._earlier)

    def undebiased(self) -> "Config":
        """The base: the same backbone and loss with no debiasing."""
        switched_off = [f"model.{key}=none" for key in ("method", *SWITCHES)]
        return self.changed(*switched_off, "model.fixed_knob=null", f"model.loss={self.model.parts.loss}")

    def before_reranking(self) -> "Config":
        """The model that this one takes over: without its blend, its re-ranker and its fixed knob."""
        return self.updated({"model": asdict(self.model.first_stage)})

    def _derived(self, tree: Tree, settings: Sequence[str]) -> "Config":
        own = self.model_dump(mode="json", include=self.model_fields_set)  # so that the copy is automatic if this is
        copy = load_config(settings=settings, base=merged(own, tree))
        copy._earlier = self._earlier
        return copy


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def load_config(
    preset: str | None = None, file: Path | None = None, settings: Sequence[str] = (), base: Tree | None = None
) -> Config:
    """Later sources win: ``base``, the preset, the file, then each setting in turn."""
    tree = base or {}
    if from_first_release(tree):
        tree = merged(EARLIER_DEFAULTS, tree)
    if preset is not None:
        tree = merged(tree, _preset(preset))
    if file is not None:
        try:
            tree = merged(tree, _mapping(file.read_bytes(), str(file)))
        except OSError as error:
            raise InputError(f"cannot read the config {file}: {error.strerror}") from error
    for setting in settings:
        tree = merged(tree, _setting(setting))
    if isinstance(model := tree.get("model"), dict) and str(model.get("backbone")) in SIMPLE_BACKBONES:
        tree = merged({"model": {"method": "none"}}, tree)  # DCR, the default, needs a loss
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        if not (lists := list(filter(None, map(_list_of_one, error.errors())))):
            raise InputError("; ".join(map(_explain, error.errors()))) from error
        config = load_config(settings=lists, base=tree)
    config._earlier = merged(EARLIER_DEFAULTS, _EARLIER_PRESETS.get(preset or "", {}))
    return config


def from_first_release(stored: Tree) -> bool:
    """Whether this is a run's stored config from before ``EARLIER_DEFAULTS`` changed."""
    return stored.keys() >= {"seed", "input", "split", "model", "train"} and "catalogue" not in stored["train"]


def flattened(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key that holds a value, with it."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        yield from flattened(value, f"{key}.") if isinstance(value, dict) and value else [(key, value)]


def config_keys(tree: Tree | None = None, prefix: str = "") -> Iterator[str]:
    return (key for key, _ in flattened(tree or Config().model_dump(), prefix))


def _preset(name: str) -> Tree:
    if name not in preset_names():
        raise InputError(f"there is no preset {name!r}; choose one of {', '.join(preset_names())}")
    tree = _mapping((_PRESETS / f"{name}.yaml").read_bytes(), name)
    return merged(_preset(tree.pop("extends")), tree) if "extends" in tree else tree


def _mapping(text: bytes, origin: str) -> Tree:
    try:
        _refuse_repeats(yaml.compose(text, yaml.SafeLoader), origin)
        tree = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise InputError(f"{origin} must map config keys to values")
    return tree


def _refuse_repeats(node: yaml.Node | None, origin: str) -> None:
    """PyYAML would keep the last, and so drop a whole section in silence."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    for number, (key, value) in enumerate(pairs):
        if any(key.value == earlier.value for earlier, _ in pairs[:number]):
            raise InputError(f"{origin} has {key.value} a second time on line {key.start_mark.line + 1}; join the two")
        _refuse_repeats(value, origin)


def _setting(setting: str) -> Tree:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, not {setting!r}")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError:
        value = text
    mapping = isinstance(value, dict) and not text.startswith("{")
    if mapping or (value in (None, "") and text != "null"):  # such as the separators ::, | and space
        value = text
    for name in reversed(key.split(".", 2 if key.startswith(_DOTTED) else -1)):
        value = {name: value}
    return dict(value)


def merged(under: Tree, over: Tree) -> Tree:
    """The two trees as one, in which ``over`` wins."""
    nested = {
        key: merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | nested


def _where_default(values: Tree, own: Tree, defaults: Tree) -> Tree:
    return {
        key: _where_default(value, own[key], defaults[key]) if isinstance(value, dict) else value
        for key, value in values.items()
        if isinstance(value, dict) or own[key] == defaults[key]
    }


def _list_of_one(error: ErrorDetails) -> str | None:
    """The setting that is meant by a lone value where a list belongs."""
    key, value = ".".join(map(str, error["loc"])), error["input"]
    lone = error["type"] == "tuple_type" and isinstance(value, str | int | float) and "," not in str(value)
    return f"{key}={yaml.safe_dump([value], default_flow_style=True)}" if lone and key in config_keys() else None


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        if isinstance(error["input"], dict) and error["input"]:  # a misspelt section
            key = next(config_keys(error["input"], f"{key}."))
        nearest = difflib.get_close_matches(key, list(config_keys()), n=1, cutoff=0)[0]
        return f"unknown config key {key}; did you mean {nearest}?"
    if error["type"] == "value_error":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    if (above := key.rpartition(".")[0]) in config_keys() and error["loc"][-1] in ("bool", "int", "float", "str"):
        key = above  # pydantic names each type of a union
    if error["type"] == "tuple_type":
        return f"{key}: write a list as [a, b], not {error['input']!r}"
    if error["type"].startswith("date"):
        return f"{key}: write a date as 2025-03-31, not {error['input']!r}"
    if key.startswith("spark.conf"):  # whose values may be credentials
        return f"{key}: {error['msg']}"
    return f"{key}: {error['msg']}, not {error['input']!r}"
