"""The results of publishing and of looking after a lake, in words and tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType

from tailwise.jobs.cli.terminal import table_of
from tailwise.jobs.lake.nights import night_grid
from tailwise.jobs.progress import printable

if TYPE_CHECKING:  # every command imports the summaries, and should not wait for all the jobs
    from tailwise.jobs.operations.clean import CleanResult
    from tailwise.jobs.operations.doctor import DoctorResult
    from tailwise.jobs.operations.forget import ForgetResult
    from tailwise.jobs.operations.publish import PublishResult, RollbackResult
    from tailwise.jobs.operations.status import ReleaseStatus, RunStatus, StatusResult
    from tailwise.jobs.operations.withdraw import ListedDelivery, WithdrawResult

_LATEST = 15


def publish(r: PublishResult) -> Iterator[RenderableType]:
    if r["status"] == "refused":
        stays = f"Run {r['current']} stays current" if r["current"] else "No run is current"
        stays = "Its live lists stay as they are" if r["current"] == r["run_id"] else stays
        yield f"Refused: run {r['run_id']}. {stays}; `publish --force` would overrule the gate."
    elif r["status"] == "tested":
        yield f"The test of run {r['run_id']} has ended, and all users get run {r['current']}"
        return
    else:
        forced = "" if all(check["passed"] for check in r["checks"]) else ", by force"
        role = f"the challenger for {100 * r['share']:g}% of the users" if "share" in r else "current"
        yield f"Release {r['release']}: run {r['run_id']} is {role}{forced}"
    yield from (f"  {'passed' if check['passed'] else 'FAILED'}: {check['check']}" for check in r["checks"])
    yield from [] if r["checks"] else ["  the gate had nothing to check"]


def rollback(r: RollbackResult) -> Iterator[RenderableType]:
    other = "with its earlier lists" if r["withdrawn"] == r["run_id"] else f"in place of {r['withdrawn']}"
    yield f"Release {r['release']}: run {r['run_id']} is current again, {other}"


def status(r: StatusResult) -> Iterator[RenderableType]:
    yield f"{r['lake']}: {r['events']:,} events at version {r['events_version']}; deliveries: {r['deliveries']:,}"
    yield f"Current: {r['current'] or 'none; `tailwise publish` makes a run current'}"
    if r["runs"]:
        headings = ["Run", "Status", "Model", "Events", "Dataset", "From", "Updated, UTC"]
        yield table_of(headings, [_run(run, r["current"]) for run in r["runs"][-_LATEST:]])
    if r["releases"]:
        rows = [
            [str(row["release"]), row["status"], row["run_id"], _minute(row["decided_at"]), _failures(row)]
            for row in r["releases"][-_LATEST:]
        ]
        yield table_of(["Release", "Status", "Run", "Decided, UTC", "Failed checks"], rows)
    if nights := r["nights"]:
        yield table_of(*night_grid(nights[-_LATEST:]))
        yield "The last night's seconds: " + ", ".join(
            f"{job} {took:,.0f}" for job, took in nights[-1]["seconds"].items()
        )
    if max(len(r["runs"]), len(r["releases"]), len(nights)) > _LATEST:
        yield f"These are the latest {_LATEST}; --json gives all."


def clean(r: CleanResult) -> Iterator[RenderableType]:
    before, after = (f"{size['files']:,} files, {size['bytes'] / 1e6:,.1f} MB" for size in (r["before"], r["after"]))
    yield f"Clean: from {before} to {after}; runs removed: {len(r['removed_runs']):,}"
    if held := r["runs_from_before_forgetting"]:
        yield f"  these runs learned about items from users who have been forgotten since: {', '.join(held)}"


def forget(r: ForgetResult) -> Iterator[RenderableType]:
    rows = ", ".join(f"{table} {count:,}" for table, count in r["rows"].items()) or "none, as no table has them"
    yield f"Ids given: {r['users']:,}, of which the lake had {r['users'] - len(r['not_found']):,}."
    if absent := r["not_found"]:
        more = f" and {len(absent) - _LATEST:,} more, which --json gives" if len(absent) > _LATEST else ""
        yield f"  Not found: {printable(', '.join(absent[:_LATEST]))}{more}"
    yield f"Rows removed: {rows}. Models changed: {r['models']:,}."
    yield "  old versions of the tables hold them for clean.history_hours, and under nightly runs for 30 days at most"


def withdraw(r: WithdrawResult) -> Iterator[RenderableType]:
    if not r["withdrawn"]:
        rows = [[d["id"], d["table"], _minute(d["at"]), f"{d['events']:,}", _files(d)] for d in r["deliveries"]]
        yield table_of(["Delivery", "Table", "Ingested, UTC", "Rows added", "Files"], rows[-_LATEST:])
        yield from [f"These are the latest {_LATEST}; --json gives all."] if len(rows) > _LATEST else []
    yield from (f"Withdrawn: {d['id']}, {d['events']:,} rows of {d['table']} from {_files(d)}" for d in r["withdrawn"])
    if r["again"]:
        yield f"  ingest these again, as they may have repeated withdrawn rows: {printable(', '.join(r['again']))}"
    if r["runs"]:
        yield f"  these runs may have learned from them, and stay until they are replaced: {', '.join(r['runs'])}"


def _files(delivery: ListedDelivery) -> str:
    first, *more = delivery["files"]
    return printable(first) + (f" and {len(more):,} more" if more else "")


def doctor(r: DoctorResult) -> Iterator[RenderableType]:
    for name, check in r["checks"].items():
        yield f"{'ok' if check['passed'] else 'FAILED':<7}{name}: {check['found']}"


def _run(run: RunStatus, current: str | None) -> list[str]:
    origin = f"refit {run['refit_of']}" if run["refit_of"] else run["starts_from"] and f"warm {run['starts_from']}"
    state, events = "current" if run["run_id"] == current else run["status"], f"v{run['versions']['events']}"
    return [run["run_id"], state, run["model"], events, run["dataset_id"], origin or "", _minute(run["updated_at"])]


def _failures(release: ReleaseStatus) -> str:
    return "; ".join(check["check"] for check in release["checks"] if not check["passed"])


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
