"""The audit command: the bias and accuracy of somebody else's lists, and the read-out of an A/B test."""

from typing import TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.intervals import Bootstrap
from tailwise.jobs.lake import Record, Step, ids
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import SHARED_INPUT, ShownInput
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Floats

_MISMATCH = 0.001


class AuditResult(TypedDict):
    """The log's popularity groups, and each arm's figures with the control first."""

    items: int
    events: int
    k: int | None
    tail_below: int
    head_above: int
    catalogue: dict[str, float]
    """Each group's share of the items."""
    log: dict[str, float]
    """Each group's share of the events."""
    rejects: dict[str, dict[str, int]]
    arms: list[Record]
    sample_ratio: Record | None


def audit(context: Context, log: str, shown: list[str], later: str | None = None, keep: bool = False) -> AuditResult:
    """Measure lists against a log, which is not ingested. With ``keep``, the lake's steps record the result."""
    config = context.config
    if len(shown) > 1 and (config.audit.arm is not None or len(set(shown)) < len(shown)):
        raise InputError("the arms are either distinct tables, or the values of audit.arm in one table")
    shared = config.input.model_dump(include=set(SHARED_INPUT))
    tables = [LogSource.at(path, ShownInput(audit=config.audit, arms=len(shown) == 1, **shared)) for path in shown]
    ranked = {"rank" in table.layout.roles for table in tables}
    if False in ranked and (config.audit.k or True in ranked):
        raise InputError("audit.k, and a comparison with a ranked table, need ranks in every table; name audit.rank")
    sources = LogSource.at(log, config.input), tables, LogSource.at(later, config.input) if later else None
    for table in tables:
        context.terminal.say(f"audit: reading {table.layout}")
    with context.terminal.bar("audit"):
        from tailwise.jobs.analysis.audit_spark import audit_rows

        result, buckets = audit_rows(context, *sources)
    result |= {"arms": _arms(result["arms"], buckets, config.audit.outcomes)}
    result |= {"sample_ratio": _sample_ratio(result["arms"], config.audit.shares)}
    if keep:
        asked = {"log": log, "shown": shown, "later": later} | ids.chosen(config, "audit", "input", "filter")
        context.lake.create()
        context.lake.finish("audit", ids.digest(asked), Step(asked, result))
    return cast(AuditResult, result)


def _sample_ratio(arms: list[Record], shares: dict[str, float]) -> Record | None:
    """Test the arms' users by chi-squared against the planned shares. None for a single arm."""
    from scipy import stats

    names = [arm["name"] for arm in arms]
    if shares and shares.keys() != set(names):
        raise InputError(f"audit.shares must give a share for each arm, and no other: {', '.join(names)}")
    if len(arms) < 2:
        return None
    users, planned = np.array([arm["users"] for arm in arms]), np.array([shares.get(name, 1.0) for name in names])
    p = float(stats.chisquare(users, users.sum() * planned / planned.sum()).pvalue)
    return {"p": p, "mismatch": p < _MISMATCH}


def _arms(arms: list[Record], buckets: pa.Table, outcomes: tuple[str, ...]) -> list[Record]:
    """Add each arm's figures with their intervals, and for all but the first arm, their changes from it."""
    ratios = {name: (name, "rows") for name in ("average_popularity", "novelty")}
    ratios |= {f"{group}_share": (group, "rows") for group in (*GROUPS, "unknown")}
    ratios |= {f"{group}_per_user": (group, "users") for group in GROUPS}
    ratios |= {name: (name, "judged") for name in ("hit_rate", "recall", "precision", "ndcg")}
    ratios |= {f"outcome:{name}": (f"outcome{place}", "users") for place, name in enumerate(outcomes)}
    ratios = {name: pair for name, pair in ratios.items() if set(pair) <= set(buckets.column_names)}
    distinct, places = np.unique(buckets["bucket"].to_numpy(), return_inverse=True)
    bootstrap = Bootstrap(len(distinct))

    def sums(arm: Record, *columns: str) -> list[Floats]:
        own = pc.equal(buckets["arm"], arm["name"]).to_numpy()
        return [np.bincount(places, own * buckets[name].to_numpy()).astype(float) for name in columns]

    for arm in arms:
        arm |= {
            name: int(sums(arm, name)[0].sum()) for name in ("users", "rows", "judged") if name in buckets.column_names
        }
        arm["figures"] = {name: bootstrap.interval(np.divide, *sums(arm, *pair)) for name, pair in ratios.items()}
    for arm in arms[1:]:
        arm["changes"] = {
            name: bootstrap.interval(
                lambda a, m, b, n: (b / n - a / m) / abs(a / m),
                *sums(arms[0], *pair),
                *sums(arm, *pair),
                comparisons=len(arms) - 1,
            )
            for name, pair in ratios.items()
        }
    return arms
