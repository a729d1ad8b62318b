"""A log's text as the driver sees it: its first lines, its end, and a copy that Spark can read. Needs no Spark."""

import codecs
import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import InputSettings
from tailwise.pipelines.storage import make_folder

WRONG_BYTES = "name the file's encoding, as in --set input.encoding=cp1252"
LONG_LINE = "check that this is a log, or raise input.max_line_length"
_ONE_CHARACTER = "\x1f"
"""Stands for the separator before the csv module, which knows only those of one character."""
_END_BYTES = 1 << 16
_SIGNATURES = {b"PAR1": "parquet", b"ORC": "orc", b"ARROW1": "arrow"}


@contextmanager
def opened(file: Path, settings: InputSettings) -> Iterator[TextIO]:
    """Open a text file, with any line end read as a line feed."""
    encoding = "utf-8-sig" if settings.encoding == "utf-8" else settings.encoding
    errors = "strict" if settings.damage == "refuse" else "replace"
    try:
        with file.open("rb") as raw:
            data = gzip.GzipFile(fileobj=raw) if file.suffix == ".gz" else raw
            if not encoding.startswith(("utf-16", "utf-32")):
                _refuse_binary(data.read(1 << 12))
                data.seek(0)
            yield io.TextIOWrapper(data, encoding, errors)
    except UnicodeError as error:
        raise InputError(
            f"this is not {settings.encoding.upper()} text{_near(error)}; {WRONG_BYTES} or utf-16, "
            "or set input.damage=reject to lose only those rows"
        ) from error
    except EOFError as error:
        raise InputError("it is cut short; deliver it again") from error


def _refuse_binary(start: bytes) -> None:
    """Refuse a file with a zero byte near its start, unless it starts as UTF-16 does."""
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.match(rb"\0?([\t-~]\0){3}", start)
    if b"\0" in start and not wide:
        kind = next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
        advice = f"read it with --set input.format={kind}" if kind else "save it as Parquet, or unpack it"
        raise InputError(f"it is not text; {advice}")


def lines_of(text: TextIO, settings: InputSettings) -> Iterator[str]:
    """Read lines, without their ends. No more than the limit is ever held."""
    for line in iter(lambda: text.readline(settings.max_line_length + 1), ""):
        if len(line := line.removesuffix("\n")) > settings.max_line_length:
            raise _too_long(settings)
        yield line


def first_lines(file: Path, settings: InputSettings, count: int | None) -> list[str]:
    with opened(file, settings) as text:
        lines = list(itertools.islice(filter(str.strip, lines_of(text, settings)), count))
    if lines and "\0" in lines[0]:
        raise InputError(f"this is not {settings.encoding.upper()} text; give input.encoding=utf-16, or input.format")
    return lines


def count_lines(file: Path, settings: InputSettings, most: int) -> tuple[int, int | None]:
    """Read up to ``most`` characters, to meet wrong bytes or an endless line before Spark does.

    Gives how many were read, and the number of lines if the file ends within the limit.
    """
    read = unended = lines = 0
    with opened(file, settings) as text:
        while read < most and (block := text.read(min(settings.max_line_length, 1 << 20))):
            first, last = block.find("\n"), block.rfind("\n")
            if unended + (len(block) if first < 0 else first) > settings.max_line_length:
                raise _too_long(settings)
            read, unended = read + len(block), len(block) - last - 1 + (unended if last < 0 else 0)
            lines += block.count("\n")
    return read, lines + bool(unended) if read < most else None


def unended_line(file: Path, settings: InputSettings) -> str:
    """What follows the last line end, as in a file that was cut. Gzip notices a cut itself."""
    if file.suffix == ".gz":
        return ""
    with file.open("rb") as raw:
        raw.seek(max(0, raw.seek(0, io.SEEK_END) - _END_BYTES))
        *before, last = re.split("[\r\n]", raw.read().decode(settings.encoding, "replace"))
    return last if before and last.strip(" \t\x1a") else ""


def cells_of(line: str, separator: str) -> list[str]:
    """Cut a line into cells. A quote is doubled or follows a backslash; one that encloses no whole cell is text."""
    line = re.sub(" +", " ", line.strip(" ")) if separator == " " else line
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    end = f"(?:{re.escape(separator)})"
    cells = re.findall(rf' *"((?:[^"]|"")*)" *{end}| *"((?:[^"\\]|\\.)*)" *{end}|(.*?){end}', line + separator)
    return [
        (doubled.replace('""', '"') + escaped.replace('\\"', '"') + bare).strip() for doubled, escaped, bare in cells
    ]


def quoted_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Give the lines of each row, as its quotes have it."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.replace(separator, _ONE_CHARACTER)

    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    for _ in csv.reader(taking(), delimiter=_ONE_CHARACTER, skipinitialspace=True, strict=True):
        yield taken.copy()
        taken.clear()


def copy_plain(file: Path, copy: Path, settings: InputSettings, quoted_by: str | None) -> int:
    """Copy a file as UTF-8 with a row on each line, which Spark can split. Returns how many line breaks it joined."""
    make_folder(copy.parent)
    continued = 0
    try:
        with opened(file, settings) as text, copy.open("wb") as raw:
            packed = gzip.GzipFile(fileobj=raw, mode="wb", compresslevel=1) if copy.suffix == ".gz" else raw
            lines = lines_of(text, settings)
            # A replaced character goes on as a byte that is not UTF-8, so that its row is rejected.
            replaced = "\ufffd".encode()
            marker = b"\xff" if settings.damage == "reject" else replaced
            with packed:
                for row in quoted_rows(lines, quoted_by) if quoted_by else ([line] for line in lines):
                    packed.write(f"{' '.join(row)}\n".encode().replace(replaced, marker))
                    continued += len(row) - 1
    except csv.Error as error:
        raise InputError(f"{file}: its quotes do not pair up ({error}), so its rows cannot be told apart") from error
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    return continued


def _too_long(settings: InputSettings) -> InputError:
    return InputError(f"a line is longer than {settings.max_line_length:,} characters; {LONG_LINE}")


def _near(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f", as {error.object[max(0, error.start - 20) : error.end + 20]!r} shows"
