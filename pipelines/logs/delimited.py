"""The separator, the header and the rows of delimited text, from its first lines. Needs no Spark."""

import csv
import re
from contextlib import suppress

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import NUMBER_THEM, names_both
from tailwise.pipelines.logs.text import cells_of, quoted_rows
from tailwise.pipelines.settings import InputSettings

_TITLE_LINES = 10
_DOUBLE_COLON = "\x1f"


def count_titles(lines: list[str], settings: InputSettings) -> int:
    """Count the lines above a header: one that names the user and the item, and is as wide as a line below."""
    if settings.header is not False:
        for number, line in enumerate(lines[: _TITLE_LINES + 1]):
            with suppress(InputError):
                separator = settings.separator or separator_of(line)
                names, below = cells_of(line, separator), lines[number + 1 : number + 4]
                widths = {len(cells_of(row, separator)) for row in below}
                if names_both(names, settings) and (len(names) in widths or separator == settings.list_separator):
                    return number
    return 0


def separator_of(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", _DOUBLE_COLON, ";", ",", "|", " "]
    try:
        unquoted = re.sub(r'"[^"]*"|\'', "x", line.replace("::", _DOUBLE_COLON))
        return sniffer.sniff(unquoted, "".join(sniffer.preferred)).delimiter.replace(_DOUBLE_COLON, "::")
    except csv.Error:
        raise InputError("the first line has no comma, tab, semicolon, |, space or ::; give input.separator") from None


def sample_rows(lines: list[str], separator: str, settings: InputSettings) -> tuple[list[str], bool | None]:
    """Give a line for each row, and whether quoted cells hold line breaks, or None if no quote spans lines.

    They do not if the lines between such quotes are mostly whole rows: those quotes are inch marks, or were left open.
    """
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a stray quote, or the sample's end
        rows.extend(quoted_rows(lines, separator))
    spanning, width = [row for row in rows if len(row) > 1], len(cells_of(lines[0], separator))
    whole = (2 * sum(line.count(separator) + 1 == width for line in row) > len(row) for row in spanning)
    if settings.multiline or not all(whole):
        return list(map(" ".join, rows)) or lines, True
    return lines, False if spanning else None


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
