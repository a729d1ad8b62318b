"""The Spark half of the audit command. Only histograms and sums per bucket of users reach the driver."""

from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from tailwise.jobs.analysis.audit_results import ArmSpread, AuditedLog
from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.lake.arms import CURRENT
from tailwise.jobs.preparation.reading import Parser, read_source
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines import audit, filters, served, statistics
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.parse import parse
from tailwise.pipelines.materializing import hold
from tailwise.pipelines.settings import AuditSettings
from tailwise.pipelines.shown import parse_shown
from tailwise.recmodels.data.groups import GROUPS, count_groups, gini
from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.evaluation.intervals import BUCKETS

MOST_ARMS = 20
_Rows = tuple[AuditedLog, list[ArmSpread], pa.Table]


def audit_rows(context: Context, log: LogSource, tables: list[LogSource], later: LogSource | None) -> _Rows:
    """Give the log's figures, each arm's spread with the control first, and the sums per arm and bucket."""
    config, sources = context.config, [log, *tables, *filter(None, [later])]
    spark = context.tables([file for source in sources for file in source.log.files]).spark
    rejects = {}

    def read(source: LogSource, parser: Parser) -> DataFrame:
        found = read_source(spark, context.engines.scratch, source, parser)
        rejects[source.path] = found.counts.reasons
        return found.rows.where("reason IS NULL")

    events = filters.positives(read(log, parse), config.filter)
    if log.ordered:
        events = events.dropDuplicates(["user_id", "item_id", "event_time", "rating", "sequence", "event_type"])
    shown = reduce(
        DataFrame.unionByName,
        (audit.ranked_from_one(read(t, parse_shown), t.path, "rank" in t.layout.roles, config.audit.k) for t in tables),
    )
    names = _arm_names(shown, tables, config.audit)
    afterwards = filters.positives(read(later, parse), config.filter) if later else None
    found, spreads, buckets = _measured(config, shown, names, events, afterwards, (log.path, tables[0].path))
    return found | {"rejects": rejects}, spreads, buckets


def audit_served_rows(context: Context, test: int | None, outcomes: tuple[str, ...]) -> _Rows:
    """Do the same for the lists of one test, or for all that were served, against the lake's events."""
    config, tables = context.config, context.tables()
    events = filters.positives(tables.read("events"), config.filter)
    lists = served.of_test(tables.read("served"), test)
    shown = served.with_outcomes(lists, events, config.traffic.window_hours, outcomes)
    shown = shown.where(f"rank <= {config.audit.k:d}") if config.audit.k else shown
    if not (names := sorted((arm for (arm,) in shown.select("arm").distinct().collect()), key=CURRENT.__ne__)):
        raise InputError("no served list names its user; send `user_id` with the requests")
    return _measured(config, shown, names, events, None, ("the lake", "the served lists"))


def _measured(
    config: Config,
    shown: DataFrame,
    names: list[str],
    events: DataFrame,
    later: DataFrame | None,
    labels: tuple[str, str],
) -> _Rows:
    """Measure the rows of these arms. ``labels`` name the events and the rows."""
    items = hold(audit.with_counts(shown, events))
    counts, sizes = statistics.histogram(items)
    if not counts.any():
        raise InputError(f"the filter settings leave no event of {labels[0]}")
    if shown.join(items.where("count > 0"), "item_id", "left_semi").isEmpty():
        raise InputError(f"no item of {labels[1]} is in {labels[0]}; check audit.item, and that the ids are alike")

    tail_below, head_above = _edges(counts, sizes, config)
    users = audit.exposure_sums(shown, items, int(counts @ sizes), tail_below, head_above)
    k = config.audit.k or audit.longest_list(shown)
    if later is not None:
        users = users.join(audit.accuracy_sums(shown, later, k), ["arm", "user_id"], "left")

    head, tail = counts > head_above, counts < tail_below
    members = dict(zip(GROUPS, (head, ~head & ~tail, tail), strict=True))
    exposure = hold(shown.groupBy("arm", "item_id").count())
    result: AuditedLog = {
        "items": int(sizes.sum()),
        "events": int(counts @ sizes),
        "k": k,
        "tail_below": tail_below,
        "head_above": head_above,
        "catalogue": {group: float(sizes[inside].sum() / sizes.sum()) for group, inside in members.items()},
        "log": {group: float(counts[inside] @ sizes[inside] / (counts @ sizes)) for group, inside in members.items()},
        "rejects": {},
    }
    spreads = [_spread(name, audit.of_arm(exposure, name), int(sizes.sum())) for name in names]
    return result, spreads, audit.by_bucket(users, BUCKETS).toArrow()


def _arm_names(shown: DataFrame, tables: list[LogSource], settings: AuditSettings) -> list[str]:
    names = sorted(row[0] for row in shown.select("arm").distinct().take(MOST_ARMS + 1))
    if len(names) > MOST_ARMS:
        raise InputError(f"there are more than {MOST_ARMS} arms; name another column with audit.arm")
    if len(names) < len(tables):
        raise InputError(f"audit.k={settings.k} leaves a table with no rows")
    names = [table.path for table in tables] if len(tables) > 1 else names
    control = names[0] if settings.control is None else str(settings.control)
    if control not in names:
        raise InputError(f"audit.control is {control!r}, but the arms are {', '.join(names)}")
    return sorted(names, key=lambda name: name != control)


def _edges(counts: Ints, sizes: Ints, config: Config) -> tuple[int, int]:
    if config.audit.tail_below is not None and config.audit.head_above is not None:
        return config.audit.tail_below, config.audit.head_above
    groups = count_groups(counts, sizes, config.evaluate.head_share, config.evaluate.tail_share)
    return int(counts[groups < GROUPS.index("tail")].min()), int(counts[groups == 0].min()) - 1


def _spread(name: str, exposure: DataFrame, items: int) -> ArmSpread:
    values, sizes = statistics.histogram(exposure)
    return {
        "name": name,
        "gini": gini(np.append(0, values), np.append(items - sizes.sum(), sizes)),
        "coverage": float(sizes.sum() / items),
    }
