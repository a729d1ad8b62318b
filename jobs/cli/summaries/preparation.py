"""The results of reading a log and of making a dataset, in words."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Final

from rich.console import RenderableType

from tailwise.jobs.cli.terminal import table_of
from tailwise.jobs.config import Config
from tailwise.jobs.lake.datasets import PopularityResult, PropensitiesResult, ShardsResult
from tailwise.jobs.progress import printable
from tailwise.recmodels.data.reactions import ENOUGH_LIKES

if TYPE_CHECKING:  # every command imports the summaries, and should not wait for all the jobs
    from tailwise.jobs.preparation.attributes import AttributesResult
    from tailwise.jobs.preparation.collecting import JournalResult
    from tailwise.jobs.preparation.ingest import IngestResult
    from tailwise.jobs.preparation.inspection import InspectResult, LayoutResult
    from tailwise.jobs.preparation.score_columns import GivenResult
    from tailwise.jobs.preparation.simulate import SimulateResult

_HELD_OUT: Final = ("validation", "test")


def layout(r: LayoutResult) -> Iterator[RenderableType]:
    separated = f", separated by {r['separator']!r}" if r["separator"] else ""
    titles = f"; lines skipped above the header: {r['titles']}" if r["titles"] else ""
    yield f"Files: {r['files']:,} of {r['format']}{separated}{titles}"
    yield "Columns: " + ", ".join(f"{role} = {printable(name)}" for role, name in r["columns"].items())
    yield from [f"  not used: {printable(', '.join(r['unused']))}"] if r["unused"] else []
    yield from _notes(r)


def inspect(r: InspectResult) -> Iterator[RenderableType]:
    if r["events"]:
        yield table_of(list(r["sample"][0]), [[printable(cell or "") for cell in row.values()] for row in r["sample"]])
        yield f"{r['events']:,} good rows, duplicates included, of {r['users']:,} users and {r['items']:,} items"
        yield f"  the busiest user has {r['most_events_of_a_user']:,}"
        yield (
            f"  from {r['first_time']} to {r['last_time']} UTC" if r["first_time"] else "  no times: file order counts"
        )
        if r["event_types"]:
            yield "  types: " + ", ".join(f"{printable(name)} {count:,}" for name, count in r["event_types"].items())
    for reason, bad in r["rejects"].items():
        yield f"  rejected, {reason}: {bad['rows']:,}, as in {bad['example']!r}"
    yield from _notes(r)
    if r["events"]:
        yield f"Gini {r['gini']:.4f}. The most popular items hold this share of the rows:"
        for point in r["curve"]:
            bar = "█" * round(40 * point["share"])
            yield f"  {point['items']:>12,} ({point['items'] / r['items']:>4.0%})  {point['share']:>6.1%}  {bar}"


def simulation(r: SimulateResult) -> Iterator[str]:
    yield f"Simulated {r['events']:,} events of {r['users']:,} users and {r['items']:,} items in {r['log']}"


def propensities(r: PropensitiesResult) -> Iterator[str]:
    source = ", from exposure" if r.get("exposure") else ""
    source += f", in which slot r counts 1/r^{r['position_decay']:g}" if r.get("position_decay") else ""
    yield f"Propensities of {r['dataset_id']}: version {r['version']} of the table{source}"


def shards(r: ShardsResult) -> Iterator[str]:
    yield f"Shards: {r['shards']:,}"
    if traffic := r.get("traffic"):
        parts = (f"{traffic[part]['rows']:,} for {part} ({traffic[part]['likes']:,} liked)" for part in _HELD_OUT)
        yield f"  reactions to random traffic: {', '.join(parts)}; {traffic['unknown']:,} are of unknown users or items"
        if traffic["validation"]["likes"] < ENOUGH_LIKES:
            yield f"  that is too thin to choose by, until validation has {ENOUGH_LIKES} likes"
    yield from [f"  shown and skipped: {r['skipped']:,} pairs"] if "skipped" in r else []


def delivery(r: IngestResult, title: str) -> Iterator[str]:
    parts = f"{r['events']:,} events + {r['rejects']:,} rejects + {r['duplicates']:,} duplicates"
    parts += f" + {r['forgotten']:,} of forgotten users" if r["forgotten"] else ""
    new = f" (new files: {r['new_files']:,} of {r['files']:,})" if r["new_files"] < r["files"] else ""
    yield f"{title}: {r['rows']:,} rows = {parts}{new if r['new_files'] else ' (all read before)'}"
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())
    yield from [f"  removed, as their source lost them: {r['removed']:,}"] if r["removed"] else []
    yield from [f"  shown with a known probability: {r['logged']:,}"] if r.get("logged") else []
    yield from _notes(r)


def _notes(r: LayoutResult | InspectResult | IngestResult | AttributesResult) -> Iterator[str]:
    return (f"  note: {printable(note)}" for note in r.get("notes", ()))


def dataset(r: PopularityResult, config: Config) -> Iterator[str]:
    if "as_of" in r:
        yield f"Counts {r['dataset_id']}, as of {r['as_of']}: {r['events']:,.0f} events of {r['items']:,} items"
        return
    dropped = r["dropped"]
    yield (
        f"Dataset {r['dataset_id']}: {r['users']:,} users, {r['items']:,} items, {r['events']:,} events, "
        f"Gini {r['gini']:.4f}"
    )
    yield f"  split {r['split']}: {r['train']:,} train, {r['validation']:,} validation, {r['test']:,} test"
    yield from [f"  extended from dataset {r['extends']}"] if "extends" in r else []
    if r.get("at_random"):
        yield f"  {r['at_random']:,} more are held out, as their items were shown at random"
    if r["split"] == "time" and r["last_time"] is not None:
        starts = {"training": r["first_time"], "validation": r["validation_from"], "test": r["test_from"]}
        dates = ", ".join(f"{part} from {_date(start)}" for part, start in starts.items() if start is not None)
        yield f"  {dates}, to {_date(r['last_time'])} UTC"
    yield (
        f"  left out: {dropped['not_positive']:,} by type, label or rating, {dropped['repeats']:,} of {r['repeats']:,} "
        f"repeats ({config.filter.repeats}), {dropped['too_few']:,} by the minimum counts"
    )
    if absent := r.get("absent_types"):
        yield f"  no event has these of filter.event_types: {', '.join(absent)}"
    if absent := r.get("absent_worth"):
        yield f"  no event has these of worth.by_type: {', '.join(absent)}"
    if dropped["of_bots"]:
        yield f"  left out: {dropped['of_bots']:,} of users past filter.max_user_events, who are taken for bots"


def _date(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def attributes(r: AttributesResult, title: str) -> Iterator[str]:
    yield f"{title}: {r['rows']:,} rows of {r['ids']:,} ids, of which {r['new']:,} are new; in all {r['total']:,}"
    matched = f", of which the log has {r['matched']:,}" if "matched" in r else ""
    yield f"  {printable(r['id'])}: the ids{matched}"
    for name, values in r["examples"].items():
        yield f"  {printable(name)}: {r['kinds'][name]}" + f", as in {', '.join(map(repr, values))}" * bool(values)
    yield from _notes(r)
    yield from [f"  left out: {r['forgotten']:,} forgotten users"] if r["forgotten"] else []


def journal(r: JournalResult) -> Iterator[str]:
    twice = f", and {r['duplicates']:,} that the lake had" if r["duplicates"] else ""
    yield f"Journal: {r['events']:,} posted events{twice}; {r['lists']:,} served lists"
    yield from [f"  Warning: the rest waits for the next night: {r['problem']}"] if "problem" in r else []


def given(r: GivenResult) -> Iterator[str]:
    yield f"Scores: {r['rows']:,} pairs of {r['users']:,} users, usually {r['per_user']:,} each"
    yield from (f"  {role} = {printable(name)}" for role, name in r.get("columns", {}).items())
    yield from (f"  {match}" for match in r.get("matches", ()))
    yield from [f"  left out, as padding or with no score: {r['unscored']:,}"] if r["unscored"] else []
    yield from [f"  left out, of forgotten users: {r['forgotten']:,}"] if "forgotten" in r else []
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())
