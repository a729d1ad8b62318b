"""The one style of table."""

from rich import box
from rich.table import Column, Table


def table_of(headings: list[str], rows: list[list[str]]) -> Table:
    first, *others = headings
    columns = (Column(heading, justify="right", overflow="fold") for heading in others)
    table = Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
