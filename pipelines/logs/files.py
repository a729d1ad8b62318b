"""Which files a log's path means, and of what kind they are. Needs no Spark."""

import glob
import itertools
from dataclasses import dataclass
from pathlib import Path

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import InputSettings

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".json": "json", ".jsonl": "json", ".ndjson": "json"}


@dataclass(frozen=True)
class Log:
    format: str
    root: Path
    """The folder below which the files are named."""
    files: list[Path]
    """In the order of their rows. For a Delta table, only its folder."""


def find_log(path: str, settings: InputSettings) -> Log:
    """A file, a folder with all below it, or a glob. Names that start with ``.`` or ``_`` are not data."""
    if "://" in path:
        raise InputError(f"{path}: a log must be on a local or mounted file system")
    given = Path(path).expanduser().absolute()
    if settings.format == "delta" or (given / "_delta_log").is_dir():
        if not (given / "_delta_log").is_dir():
            raise InputError(f"{path} is not a Delta table: it has no _delta_log folder")
        return Log("delta", given.resolve(), [given.resolve()])

    if given.exists():
        root, matches = (given if given.is_dir() else given.parent), [given]
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), given.parts))
        matches = list(root.glob(str(given.relative_to(root)))) if root != given else []
    below = (file for match in matches for file in (match.rglob("*") if match.is_dir() else [match]))
    names = sorted({file.relative_to(root) for file in below if file.is_file()}, key=str)
    root = root.resolve()
    files = [root / name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    if not files:
        why = "names that start with . or _ are skipped" if names else "it matches no file"
        raise InputError(f"no log at {path}: {why}")

    formats = {_FORMATS.get(Path(file.name.removesuffix(".gz")).suffix.lower(), "text"): file for file in files}
    if settings.format == "auto" and len(formats) > 1:
        found = " and ".join(f"{kind} ({file.name})" for kind, file in formats.items())
        raise InputError(f"{path} mixes {found}; name one kind with a glob")
    return Log(next(iter(formats)) if settings.format == "auto" else settings.format, root, files)
