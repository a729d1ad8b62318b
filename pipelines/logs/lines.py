"""The values in lines of delimited text or JSON.

Lines are read whole and then parsed, so that a rejected row keeps its text and no row can swallow another.
"""

import re
from functools import reduce
from operator import getitem

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tailwise.pipelines.logs.fields import Leaf, nested_fields
from tailwise.pipelines.logs.layout import LogLayout

NESTED_ID = "a list or an object where an id belongs"
_BROKEN = "_tailwise_broken"
_OPTIONS = {"columnNameOfCorruptRecord": _BROKEN}


def line_values(lines: DataFrame, layout: LogLayout, longest: int | None, skipped: Observation | None) -> DataFrame:
    """Replace each line's ``value`` by a column for each role that it holds, ``raw`` and ``fault``."""
    raw = F.make_valid_utf8("value")
    blank = re.escape(f'{layout.separator or ""}"\xa0\x1a')  # a spreadsheet saves an empty row as its separators
    lines = lines.withColumn("row", F.col("value").rlike(rf"[^\s{blank}]") & ~raw.isin(sorted(layout.headers)))
    if skipped is not None:
        lines = lines.observe(skipped, F.count_if(~F.col("row")).alias("lines"))
    lines = lines.where("row").withColumn("raw", raw)
    lines, values, broken = _json(lines, layout) if layout.separator is None else _delimited(lines, layout)
    fault = F.when(~F.is_valid_utf8("value"), "not UTF-8")
    if longest:
        fault = fault.when((F.octet_length("value") > longest) & (F.length("value") > longest), "line too long")
    values |= {"raw": F.substring("raw", 1, longest) if longest else F.col("raw"), "fault": fault.otherwise(broken)}
    return lines.select(*(column.alias(name) for name, column in values.items()), "uri", "block")


def _delimited(lines: DataFrame, layout: LogLayout) -> tuple[DataFrame, dict[str, Column], Column]:
    separator, line, cells = str(layout.separator), F.col("raw"), F.col("cells")
    if separator == " ":
        line = F.regexp_replace(F.trim(line), " +", " ")
    if separator in layout.cut.values():  # the last column is the rest of the line
        lines = lines.withColumn("cells", F.split(line, re.escape(separator), layout.width))
        return lines, {role: F.get(cells, layout.roles[role]) for role in layout.own}, F.lit(None)
    names = [f"c{index}" for index in range(layout.width)]
    schema = ", ".join(f"{name} string" for name in [*names, _BROKEN])
    options = _OPTIONS | {"sep": separator.replace("\\", "\\\\"), "ignoreLeadingWhiteSpace": "true"}
    doubled, escaped = (F.from_csv(line, schema, options | {"escape": escape}) for escape in '"\\')
    again = cells[_BROKEN].isNotNull() & F.col("raw").contains('\\"')  # as Spark itself writes a quote
    lines = lines.withColumn("cells", doubled).withColumn("cells", F.when(again, escaped).otherwise(cells))
    values = {role: cells[names[layout.roles[role]]] for role in layout.own}
    return lines, values, F.when(cells[_BROKEN].isNotNull(), f"not {layout.width} fields")


def _json(lines: DataFrame, layout: LogLayout) -> tuple[DataFrame, dict[str, Column], Column]:
    fields = {role: layout.steps(name) for role, name in layout.own.items()}
    above = {role: steps for role, steps in layout.lists.items() if steps != fields[role]}
    leaves = [Leaf(steps, (above[role],) if role in above else (), pa.string()) for role, steps in fields.items()]
    schema = from_arrow_schema(pa.schema({"line": pa.struct(nested_fields(leaves)), _BROKEN: pa.string()}))
    # Inside another object, what follows a line's first one is an error. Alone, Spark would not read that far.
    lines = lines.withColumn("cells", F.from_json(F.concat(F.lit('{"line":'), "raw", F.lit("}")), schema, _OPTIONS))
    values = {role: reduce(getitem, steps, F.col("cells")["line"]) for role, steps in fields.items()}
    fault = F.when(F.col("cells")[_BROKEN].isNotNull(), "not a JSON object")
    for role in values.keys() - above.keys():
        text = values[role]
        if role in layout.lists:
            values[role] = F.coalesce(F.from_json(text, "array<string>"), F.when(text.isNotNull(), F.array(text)))
        elif role in ("user", "item") and role not in layout.cut:
            nested = text.startswith("[") & F.json_array_length(text).isNotNull()
            fault = fault.when(nested | text.startswith('{"'), NESTED_ID)
    return lines, values, fault
