"""Which files a log's path means, and of what kind they are. Needs no Spark."""

import glob
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import InputSettings
from tailwise.pipelines.storage import Stamp, listing, path_of, resolved

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_FORMATS |= {".orc": "orc", ".arrow": "arrow", ".feather": "arrow", ".xml": "xml"}
COLUMNAR = ("parquet", "orc", "arrow")
_UNREAD = dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook; save it as CSV")
_UNREAD |= dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), "packed; unpack it, or use gzip")
_UNREAD[".avro"] = "Avro; save it as Parquet"


@dataclass(frozen=True)
class Log:
    """The files that make up a log, and their format."""

    format: str
    root: Path
    """The folder below which the files are named."""
    files: list[Path]
    """In the order of their rows. For a Delta table, only its folder."""
    stamps: dict[Path, Stamp] = field(default_factory=dict)
    """Of the files; none for a Delta table."""
    continued: int = 0
    """In a copy, how many of the original's lines were joined to the one before."""

    @property
    def label(self) -> Path:
        """What a message calls the log."""
        return self.files[0] if len(self.files) == 1 else self.root

    def name(self, file: Path) -> str:
        return str(file.relative_to(self.root))

    def folders(self, file: Path) -> dict[str, str]:
        """Give the columns that a file's folders hold, as Hive writes them: ``date=2025-03-31``."""
        above = itertools.takewhile(lambda part: "=" in part, reversed(self.root.parts))
        parts = [*reversed(list(above)), *self.name(file).split("/")[:-1]]
        return {name: unquote(value) for name, equals, value in (part.partition("=") for part in parts) if equals}


def find_log(path: str, settings: InputSettings) -> Log:
    """A file, a folder with all below it, or a glob. Names that start with ``.`` or ``_`` are not data."""
    given = path_of(path)
    if settings.format == "delta" or (given / "_delta_log").is_dir():
        if not (given / "_delta_log").is_dir():
            raise InputError(f"{path} is not a Delta table: it has no _delta_log folder")
        return Log("delta", resolved(given), [resolved(given)])

    if given.exists():
        root, matches = (given if given.is_dir() else given.parent), [given]
    else:
        pattern = list(itertools.dropwhile(lambda part: not glob.has_magic(part), given.parts))
        root = given.parents[len(pattern) - 1] if pattern else given
        matches = list(root.glob("/".join(pattern))) if pattern else []
    named = {str(file.relative_to(root)): stamp for match in matches for file, stamp in listing(match).items()}
    root = resolved(root)
    stamps = {root / name: named[name] for name in sorted(named) if "/." not in f"/{name}" and "/_" not in f"/{name}"}
    if not stamps:
        why = "names that start with . or _ are skipped" if named else "it matches no file"
        raise InputError(f"no log at {path}: {why}")

    endings = {_ending(file.name.lower()): file for file in stamps}
    formats = {format_of(file): file for file in endings.values()}
    if settings.format == "auto":
        for ending in endings.keys() & _UNREAD.keys():
            raise InputError(f"{endings[ending]} is {_UNREAD[ending]}")
        if len(formats) > 1:
            found = " and ".join(f"{kind} ({file.name})" for kind, file in formats.items())
            raise InputError(f"{path} mixes {found}; name one kind with a glob")
    return Log(next(iter(formats)) if settings.format == "auto" else settings.format, root, list(stamps), stamps)


def format_of(file: Path) -> str:
    return _FORMATS.get(_ending(file.name.lower()), "text")


def _ending(name: str) -> str:
    """Give a name's ending, before that of a compression which its reader undoes."""
    return Path(re.sub(r"\.gz$|(?<=\.parquet)\.(gzip|snappy|brotli|br|lz4|zstd)$", "", name)).suffix
