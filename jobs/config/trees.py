"""Nested dicts of settings, and their dotted keys."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
_DOTTED = ("spark.conf.", "tune.space.", "recommend.floors.", "recommend.caps.", "items.kinds.", "users.kinds.")
"""Below these, a key holds dots of its own."""


def flattened(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """List every dotted key that holds a value, with it."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        yield from flattened(value, f"{key}.") if isinstance(value, dict) and value else [(key, value)]


def nested(settings: Mapping[str, Any]) -> Tree:
    """Make a tree of settings whose keys may be dotted. Later ones win."""
    tree: Tree = {}
    for key, value in settings.items():
        for name in reversed(key.split(".", 2 if key.startswith(_DOTTED) else -1)):
            value = {name: value}
        tree = merged(tree, value)
    return tree


def merged(under: Tree, over: Tree) -> Tree:
    """Join two trees, of which ``over`` wins."""
    shared = {
        key: merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | shared


def where_default(values: Tree, own: Tree, defaults: Tree) -> Tree:
    """Keep the values whose keys are at their defaults in ``own``."""
    return {
        key: where_default(value, own[key], defaults[key]) if isinstance(value, dict) and defaults[key] else value
        for key, value in values.items()
        if (isinstance(value, dict) and defaults[key]) or own[key] == defaults[key]
    }
