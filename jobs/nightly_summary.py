"""The results of inspecting, publishing and looking after a lake, in words and tables."""

from collections.abc import Iterator

from rich.console import RenderableType

from tailwise.jobs.lake import Record
from tailwise.jobs.study_summary import table_of

_LATEST = 15


def layout(r: Record) -> Iterator[RenderableType]:
    separated = f", separated by {r['separator']!r}" if r["separator"] else ""
    titles = f"; lines skipped above the header: {r['titles']}" if r["titles"] else ""
    yield f"Files: {r['files']:,} of {r['format']}{separated}{titles}"
    yield "Columns: " + ", ".join(f"{role} = {_safe(name)}" for role, name in r["columns"].items())
    yield from [f"  not used: {_safe(', '.join(r['unused']))}"] if r["unused"] else []


def inspect(r: Record) -> Iterator[RenderableType]:
    if r["events"]:
        yield table_of(list(r["sample"][0]), [[_safe(cell or "") for cell in row.values()] for row in r["sample"]])
        yield f"{r['events']:,} good rows, duplicates included, of {r['users']:,} users and {r['items']:,} items"
        yield f"  the busiest user has {r['most_events_of_a_user']:,}"
        yield (
            f"  from {r['first_time']} to {r['last_time']} UTC" if r["first_time"] else "  no times: file order counts"
        )
        if r["event_types"]:
            yield "  types: " + ", ".join(f"{_safe(name)} {count:,}" for name, count in r["event_types"].items())
    for reason, bad in r["rejects"].items():
        yield f"  rejected, {reason}: {bad['rows']:,}, as in {bad['example']!r}"
    if r["events"]:
        yield f"Gini {r['gini']:.4f}. The most popular items hold this share of the rows:"
        for point in r["curve"]:
            bar = "█" * round(40 * point["share"])
            yield f"  {point['items']:>12,} ({point['items'] / r['items']:>4.0%})  {point['share']:>6.1%}  {bar}"


def publish(r: Record) -> Iterator[RenderableType]:
    if r["status"] == "refused":
        stays = f"Run {r['current']} stays current" if r["current"] else "No run is current"
        yield f"Refused: run {r['run_id']}. {stays}; --force would overrule the gate."
    else:
        forced = "" if all(check["passed"] for check in r["checks"]) else ", by force"
        yield f"Release {r['release']}: run {r['run_id']} is current{forced}"
    yield from (f"  {'passed' if check['passed'] else 'FAILED'}: {check['check']}" for check in r["checks"])
    yield from [] if r["checks"] else ["  the gate had nothing to check"]


def rollback(r: Record) -> Iterator[RenderableType]:
    yield f"Release {r['release']}: run {r['run_id']} is current again, in place of {r['withdrawn']}"


def status(r: Record) -> Iterator[RenderableType]:
    yield f"{r['lake']}: {r['events']:,} events at version {r['events_version']}; deliveries: {r['deliveries']:,}"
    yield f"Current: {r['current'] or 'none; `tailwise publish` makes a run current'}"
    if r["runs"]:
        headings = ["Run", "Status", "Model", "Events", "Dataset", "From", "Updated, UTC"]
        yield table_of(headings, [_run(run, r["current"]) for run in r["runs"][-_LATEST:]])
    if r["releases"]:
        rows = [
            [str(row["release"]), row["status"], row["run_id"], _minute(row["decided_at"]), _failures(row["checks"])]
            for row in r["releases"][-_LATEST:]
        ]
        yield table_of(["Release", "Status", "Run", "Decided, UTC", "Failed checks"], rows)
    if max(len(r["runs"]), len(r["releases"])) > _LATEST:
        yield f"These are the latest {_LATEST}; --json gives all."


def clean(r: Record) -> Iterator[RenderableType]:
    before, after = (f"{size['files']:,} files, {size['bytes'] / 1e6:,.1f} MB" for size in (r["before"], r["after"]))
    yield f"Clean: from {before} to {after}; runs removed: {len(r['removed_runs']):,}"
    if held := r["runs_from_before_forgetting"]:
        yield f"  forgotten users' events stay in the history that these runs pin: {', '.join(held)}"


def forget(r: Record) -> Iterator[RenderableType]:
    rows = ", ".join(f"{table} {count:,}" for table, count in r["rows"].items()) or "none, as no table has them"
    yield f"Ids given: {r['users']:,}, of which the lake had {r['rows'].get('users', 0):,} as users."
    yield f"Rows removed: {rows}. Models changed: {r['models']:,}."
    yield "  old versions of the tables hold the rows until `tailwise clean` has removed them"


def scores(r: Record) -> Iterator[RenderableType]:
    yield f"Scores: {r['rows']:,} pairs in {r['table']}, {r['unscored']:,} of them without a score"
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())


def export(r: Record) -> Iterator[RenderableType]:
    yield f"Run {r['run_id']} is in {r['file']}; onnxruntime's scores are within {r['largest_difference']:.0e} of ours"


def doctor(r: Record) -> Iterator[RenderableType]:
    for name, check in r["checks"].items():
        yield f"{'ok' if check['passed'] else 'FAILED':<7}{name}: {check['found']}"


BY_JOB = {
    job.__name__: job for job in (layout, inspect, publish, rollback, status, clean, forget, scores, export, doctor)
}


def _run(run: Record, current: str | None) -> list[str]:
    origin = f"refit {run['refit_of']}" if run["refit_of"] else run["starts_from"] and f"warm {run['starts_from']}"
    state, events = "current" if run["run_id"] == current else run["status"], f"v{run['versions']['events']}"
    return [run["run_id"], state, run["model"], events, run["dataset_id"], origin or "", _minute(run["updated_at"])]


def _failures(checks: list[Record]) -> str:
    return "; ".join(check["check"] for check in checks if not check["passed"])


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def _safe(text: str) -> str:
    """A log's text must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
