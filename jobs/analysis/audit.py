"""The audit command: the bias and accuracy of somebody else's lists, and the read-out of an A/B test."""

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.analysis.audit_results import Arm, ArmSpread, AuditedLog, AuditResult, SampleRatio, Verdict
from tailwise.jobs.context import Context, Results
from tailwise.jobs.lake import Step, ids
from tailwise.jobs.lake.arms import CHALLENGER, CURRENT
from tailwise.jobs.lake.deliveries import EVENTS
from tailwise.jobs.lake.releases import releases
from tailwise.jobs.preparation.collecting import collect
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import SHARED_INPUT, ShownInput
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.intervals import (
    UNDEFINED,
    Estimate,
    Interval,
    ratio_of,
    significantly_above,
    significantly_below,
)

OUTCOMES = ("events", "reactions")
"""Of served lists. A test is judged by the first that can be told."""
_MISMATCH = 0.001
_FEWEST_USERS = 30
"""In an arm. With fewer, its interval is too narrow."""


def audit(context: Context, log: str, shown: list[str], later: str | None = None, keep: bool = False) -> AuditResult:
    """Measure lists against a log, which is not ingested. With ``keep``, the lake's steps record the result."""
    config = context.config
    if not shown:
        raise InputError("give one table of lists or impressions after the log, or one for each arm")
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

        log_figures, spreads, buckets = audit_rows(context, *sources)
    arms = arms_of(spreads, buckets, config.audit.outcomes)
    result = _result(log_figures, arms, config.audit.shares)
    if keep:
        asked = {"log": log, "shown": shown, "later": later} | ids.chosen(config, "audit", "input", "filter")
        context.lake.create()
        context.lake.finish("audit", ids.digest(asked), Step(asked, dict(result)))
    return result


def audit_served(context: Context) -> Results:
    """Take the journal, and measure the lists of the newest test that has any, or with no test all that were served."""
    lake = context.lake
    lake.check_exists()
    yield from collect(context)
    if (table := lake.table_if_any("served")) is None or not table.count():
        raise InputError("the lake holds no served lists; `tailwise serve` logs them, or name a log and lists to audit")
    test = pc.max(table.to_pyarrow_dataset().to_table(["test"])["test"]).as_py()
    outcomes = OUTCOMES[not EVENTS.timed(lake) :]
    with context.terminal.bar("audit"):
        from tailwise.jobs.analysis.audit_spark import audit_served_rows

        log_figures, spreads, buckets = audit_served_rows(context, test, outcomes)
    arms, share = arms_of(spreads, buckets, outcomes), test and releases(lake)[test - 1]["share"]
    shares = {CURRENT: 1 - share, CHALLENGER: share} if len(arms) > 1 else {}
    result = _result(log_figures, arms, shares)
    if test is not None:
        result["verdict"] = verdict_of(test, arms, result["sample_ratio"], outcomes[0])
    lake.finish("audit", ids.digest("served", test), Step({"test": test}, dict(result)))
    yield "audit", result


def verdict_of(test: int, arms: list[Arm], ratio: SampleRatio | None, outcome: str) -> Verdict:
    """Name the arm that is significantly better by one outcome, unless the users were not split as planned."""
    change = arms[1]["changes"][f"outcome:{outcome}"] if len(arms) > 1 else UNDEFINED
    trusted = ratio is not None and not ratio["mismatch"] and min(arm["users"] for arm in arms) >= _FEWEST_USERS
    winner = CHALLENGER if significantly_above(change) else CURRENT if significantly_below(change) else None
    return Verdict(test=test, outcome=outcome, change=change, trusted=trusted, winner=winner if trusted else None)


def _result(log: AuditedLog, arms: list[Arm], shares: dict[str, float]) -> AuditResult:
    return cast(AuditResult, {**log, "arms": arms, "sample_ratio": _sample_ratio(arms, shares)})


def _sample_ratio(arms: list[Arm], shares: dict[str, float]) -> SampleRatio | None:
    """Test the arms' users by chi-squared against the planned shares. None for a single arm."""
    from scipy import stats

    names = [arm["name"] for arm in arms]
    if shares and shares.keys() != set(names):
        raise InputError(f"audit.shares must give a share for each arm, and no other: {', '.join(names)}")
    if len(arms) < 2:
        return None
    users, planned = np.array([arm["users"] for arm in arms]), np.array([shares.get(name, 1.0) for name in names])
    p = float(stats.chisquare(users, users.sum() * planned / planned.sum()).pvalue)
    return SampleRatio(p=p, mismatch=p < _MISMATCH)


def arms_of(spreads: list[ArmSpread], buckets: pa.Table, outcomes: tuple[str, ...]) -> list[Arm]:
    """Add each arm's figures with their intervals, and for all but the first arm, their changes from it."""
    ratios = {name: (name, "rows") for name in ("average_popularity", "novelty")}
    ratios |= {f"{group}_share": (group, "rows") for group in (*GROUPS, "unknown")}
    ratios |= {f"{group}_per_user": (group, "users") for group in GROUPS}
    ratios |= {name: (name, "judged") for name in ("hit_rate", "recall", "precision", "ndcg")}
    ratios |= {f"outcome:{name}": (f"outcome{place}", "users") for place, name in enumerate(outcomes)}
    ratios = {name: pair for name, pair in ratios.items() if set(pair) <= set(buckets.column_names)}
    places = np.unique(buckets["bucket"].to_numpy(), return_inverse=True)[1]

    def sums(arm: str, column: str) -> Floats:
        return np.bincount(places, pc.equal(buckets["arm"], arm).to_numpy() * buckets[column].to_numpy()).astype(float)

    def estimates(arm: str) -> dict[str, Estimate | None]:
        pairs = {name: (sums(arm, top), sums(arm, bottom)) for name, (top, bottom) in ratios.items()}
        return {name: ratio_of(totals, weights) if weights.any() else None for name, (totals, weights) in pairs.items()}

    arms: list[Arm] = []
    control = estimates(spreads[0]["name"])
    for spread in spreads:
        own = estimates(spread["name"])
        arm = Arm(
            name=spread["name"],
            gini=spread["gini"],
            coverage=spread["coverage"],
            users=int(sums(spread["name"], "users").sum()),
            rows=int(sums(spread["name"], "rows").sum()),
            figures={name: _interval(name, each) for name, each in own.items()},
        )
        if "judged" in buckets.column_names:
            arm["judged"] = int(sums(spread["name"], "judged").sum())
        if arms:
            arm["changes"] = {
                name: each.change_from(base, len(spreads) - 1) if each and (base := control[name]) else UNDEFINED
                for name, each in own.items()
            }
        arms.append(arm)
    return arms


def _interval(name: str, figure: Estimate | None) -> Interval:
    """Give a figure's interval. Only an outcome can be negative, so that of any other stops at 0."""
    if figure is None:
        return UNDEFINED
    found = figure.interval()
    return found if found["low"] is None or name.startswith("outcome:") else found | {"low": max(found["low"], 0.0)}
