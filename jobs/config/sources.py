"""Reading presets, YAML files and ``--set``."""

import re
from importlib import resources
from pathlib import Path

import yaml

from tailwise.jobs.config.trees import Tree, merged, nested
from tailwise.pipelines.errors import InputError

_PRESETS = resources.files("tailwise.jobs.config") / "presets"


class _Loader(yaml.SafeLoader):
    """Keeps a run's id as text, also where it has no letter."""

    def construct_number(self, node: yaml.ScalarNode) -> int | str:
        return node.value if re.fullmatch("[0-9a-f]{16}", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def read_file(file: Path) -> Tree:
    try:
        return _mapping(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"cannot read the config {file}: {error.strerror}") from error


def read_preset(name: str) -> Tree:
    if name not in preset_names():
        raise InputError(f"there is no preset {name!r}; choose one of {', '.join(preset_names())}")
    tree = _mapping((_PRESETS / f"{name}.yaml").read_bytes(), name)
    return merged(read_preset(tree.pop("extends")), tree) if "extends" in tree else tree


def _mapping(text: bytes, origin: str) -> Tree:
    try:
        _refuse_repeats(yaml.compose(text, yaml.SafeLoader), origin)
        tree = yaml.load(text, _Loader) or {}
    except yaml.YAMLError as error:  # whose own words quote the line, which may hold a password
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}, at character {mark.column + 1}" if mark else "; save it as UTF-8"
        raise InputError(f"{origin} is not valid YAML{where}") from None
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


def read_setting(setting: str) -> Tree:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, and {re.split('[: ]', setting)[0]} has no =")
    try:
        value = yaml.load(text, _Loader)
    except yaml.YAMLError:
        value = text
    mapping = isinstance(value, dict) and not text.startswith("{")
    if mapping or (value in (None, "") and text != "null"):  # such as the separators ::, | and space
        value = text
    return nested({key: value})
