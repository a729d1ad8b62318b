"""The separator, the header and the rows of delimited text, from its first lines. Needs no Spark."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import NUMBER_THEM
from tailwise.pipelines.logs.text import cells_of, quoted_rows
from tailwise.pipelines.settings import InputSettings

SEPARATORS = ("\t", "::", ";", ",", "|", " ")
_TITLE_LINES = 10
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x19\x1c-\x1f]")
"""Warehouses separate cells by such a character, as no text holds one."""


class Divided(NamedTuple):
    """Delimited text, less the ``titles`` above its header, with a line for each of its ``rows``."""

    titles: list[str]
    separator: str
    rows: list[str]
    multiline: bool | None
    """Whether quoted cells hold line breaks, or None if no quote spans lines."""


def divided(
    lines: list[str], settings: InputSettings, is_header: Callable[[list[str]], bool] | None, whole: bool = False
) -> Divided:
    """Divide a file's first lines, or all of them. Quotes span no lines if those between are mostly whole rows."""
    titles = _count_titles(lines, settings, is_header) if is_header else 0
    separator, body = settings.separator or _separator_of(lines[titles]), lines[titles:]
    rows, broken = list[list[str]](), None
    try:
        rows.extend(quoted_rows(body, separator))
    except csv.Error as error:  # a stray quote, or the sample's end
        broken = error
    spanning, width = [row for row in rows if len(row) > 1], len(cells_of(body[0], separator))
    stray = (2 * sum(line.count(separator) + 1 == width for line in row) > len(row) for row in spanning)
    multiline = settings.multiline or not all(stray)
    if whole and broken and (multiline or "end of data" in str(broken)):
        raise InputError(f"its quotes do not pair up ({broken}), so its rows cannot be told apart")
    rows_found = (multiline and list(map(" ".join, rows))) or body
    return Divided(lines[:titles], separator, rows_found, multiline or (False if spanning else None))


def _count_titles(lines: list[str], settings: InputSettings, is_header: Callable[[list[str]], bool]) -> int:
    """Count the lines above a header that is as wide as a line below it."""
    for number, line in enumerate(lines[: _TITLE_LINES + 1]):
        with suppress(InputError):
            separator = settings.separator or _separator_of(line)
            names, below = cells_of(line, separator), lines[number + 1 : number + 4]
            widths = {len(cells_of(row, separator)) for row in below}
            if is_header(names) and (len(names) in widths or separator == settings.list_separator):
                return number
    return 0


def _separator_of(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "", line)
    if control := _CONTROL.search(unquoted):
        return control[0]
    for separator in (own for own in SEPARATORS if own in unquoted):
        return separator
    raise InputError("the first line has no comma, tab, semicolon, |, space or ::; give input.separator")


def check_first_row(rows: list[list[str]], settings: InputSettings) -> None:
    """Refuse a first line that is taken for a row by a guess, and is unlike the others."""
    first, has_digits = rows[0], [any(map(str.isdigit, "".join(row))) for row in rows]
    if settings.header is not None or len(rows) < 2:
        return
    if (not has_digits[0] and 2 * sum(has_digits) >= len(rows)) or (not first[0] and all(row[0] for row in rows[1:])):
        raise InputError(
            f"the first line ({', '.join(first)}) looks like a header, but names no known user or item column; use "
            "--set input.user=NAME --set input.item=NAME, or their numbers with --set input.header=true, "
            "or --set input.header=false if it is a row"
        )
    if len(first) == 1 < len(rows[1]) and settings.user is None and not settings.list_separator:
        raise InputError(
            f"the first line ({first[0]}) has one cell and the next has {len(rows[1])}, but each line must hold its "
            f"own user and item; if the others do, {NUMBER_THEM}"
        )
