"""What a release offers to programs, a line for each name, flag and config key.

``python tests/released/surface.py`` prints it for the Tailwise on the path. Given a file of such lines, it prints those
that no longer hold.
"""

import ast
import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import typer

import tailwise


def assigned(body):
    for node in body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        for target in (each for whole in targets for each in getattr(whole, "elts", [whole])):
            name = getattr(target, "name", getattr(target, "id", "_"))
            if not name.startswith("_"):
                yield name, node
        if isinstance(node, ast.ImportFrom):
            yield from ((alias.name, None) for alias in node.names if alias.asname == alias.name)


def parameters(member):
    """As ``a b= *c d= **e``, in which ``=`` marks a default. None for what is not called."""
    try:
        found = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return None
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    stars |= {inspect.Parameter.KEYWORD_ONLY: ":"}
    return [stars.get(each.kind, "") + each.name + "=" * (each.default is not each.empty) for each in found]


def names():
    root = Path(tailwise.__file__).parent
    for file in sorted(file for room in ("jobs", "pipelines", "recmodels") for file in (root / room).rglob("*.py")):
        module = ".".join(("tailwise", *file.relative_to(root).with_suffix("").parts)).removesuffix(".__init__")
        for name, node in assigned(ast.parse(file.read_text()).body):
            members = assigned(node.body) if isinstance(node, ast.ClassDef) else ()
            for path, defined in ((name, node), *((f"{name}.{member}", each) for member, each in members)):
                called = isinstance(defined, ast.FunctionDef | ast.ClassDef)
                arguments = parameters(pkgutil.resolve_name(f"{module}:{path}")) if called else None
                yield " ".join(("name", f"{module}:{path}", *(arguments or ())))


def commands():
    from tailwise.jobs.cli import app

    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield from (f"flag {name} {flag}" for parameter in command.params for flag in parameter.opts)


def settings():
    from tailwise.jobs.config import config_keys
    from tailwise.jobs.config.sources import preset_names

    return [*(f"key {key}" for key in config_keys()), *(f"preset {name}" for name in preset_names())]


def still_holds(path, *old):
    module, _, path = path.partition(":")
    owner, _, name = path.rpartition(".")
    holder = importlib.import_module(module)
    holder = getattr(holder, owner, None) if owner else holder
    if not hasattr(holder, name):
        return any(name in inspect.get_annotations(base) for base in getattr(holder, "__mro__", ()))
    new = parameters(getattr(holder, name)) if old else []
    placed = [[word.strip("=") for word in words if word[0] not in ":*"] for words in (old, new)]
    optional = {word.strip(":=") for word in new if word.endswith("=") or word.startswith("*")}
    required = {word.strip(":=") for word in new} - optional
    accepted = {word.strip(":=") for word in old} <= required | optional
    return accepted and placed[0] == placed[1][: len(placed[0])] and required <= {word.strip(":") for word in old}


def broken(lines):
    offered = {*commands(), *settings()}
    return [
        line for line in lines if not (still_holds(*line.split()[1:]) if line.startswith("name") else line in offered)
    ]


if __name__ == "__main__":
    given = Path(sys.argv[1]).read_text().splitlines() if sys.argv[1:] else None
    for line in broken(given) if given else (*names(), *commands(), *settings()):
        print(line)
