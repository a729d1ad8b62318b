"""The results of recommending, scoring and exporting, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType

from tailwise.jobs.cli.terminal import table_of
from tailwise.recmodels.evaluation.intervals import written
from tailwise.recmodels.index.report import IndexReport

if TYPE_CHECKING:  # every command imports the summaries, and should not wait for all the jobs
    from tailwise.jobs.serving.audiences import AudiencesResult
    from tailwise.jobs.serving.candidates import ScoresResult
    from tailwise.jobs.serving.export import ExportResult
    from tailwise.jobs.serving.live import BlockResult
    from tailwise.jobs.serving.results import RecommendResult
    from tailwise.recmodels.evaluation.placements import PlacementFigures


def lists(r: RecommendResult) -> Iterator[str]:
    yield f"Recommendations: {r['rows']:,} rows for {r['users']:,} users in {r['table']}"
    for name, listed in (("allow", r.get("allow")), ("block", r.get("block"))):
        if listed:
            yield f"  recommend.{name}: the model knows {listed['known']:,} of its {listed['ids']:,} ids"
    yield from [f"  {r['repeats'] / r['rows']:.0%} of them are items that the user has had"] if "repeats" in r else []
    yield from [f"  drawn at random: {r['explored']:,} of them"] if "explored" in r else []
    yield from [f"  similar items: {r['similar']:,} rows"] if r.get("similar") else []
    yield from [f"  other placements: {r['placements']:,} rows"] if r.get("placements") else []
    if spread := r.get("exposure"):
        said = "  they hold {coverage:.1%} of the items; Gini {gini:.3f}, or by position {position_gini:.3f}"
        yield said.format(**spread) + (f"; diversity {spread['diversity']:.3f}" if "diversity" in spread else "")
    yield from (
        [f"  {r['short']:,} lists are short or empty, as their users have too few candidates"] if r.get("short") else []
    )
    if search := r.get("search"):
        yield f"  every item was scored, as {search['exact']}" if "exact" in search else _index(search)
    if "unmet" in r:
        yield "  Warning: these floors and caps could not be met:" if r["unmet"] else "  every floor and cap holds"
        yield from (f"    {limit}" for limit in r["unmet"])


def _index(search: IndexReport) -> str:
    recalls = ", ".join(f"{name} {own['value']:.1%}" for name, own in search["recall"].items())
    return f"  from an index, in {search['probes']:,} of its {search['cells']:,} cells; of the exact lists: {recalls}"


def blocks(r: BlockResult) -> Iterator[str]:
    yield f"Blocked: {len(r['blocked']):,} items" + (f", after {r['changed']:,} changes" if r["changed"] else "")
    yield from () if r["changed"] else (f"  {item}, since {time}" for item, time in r["blocked"].items())
    yield from [f"  the lake has never met {', '.join(r['unknown'][:10])}"] if r["unknown"] else []
    yield from [f"  the lists of run {r['run_id']} were written again"] if r["run_id"] else []
    yield from (f"  Warning: {limit}" for limit in r.get("unmet", ()))


def placements(r: dict[str, PlacementFigures]) -> Iterator[RenderableType]:
    rows = [
        [name, own["task"], f"{own['users']:,}", f"{own['ndcg']:.3f}", own["rival"], written(own["change"])]
        for name, own in r.items()
    ]
    yield table_of(["Placement", "Foretells", "Users", "NDCG@10", "Against", "Change"], rows)


def audiences(r: AudiencesResult) -> Iterator[str]:
    yield f"Audiences: {r['rows']:,} rows for {r['items']:,} items in {r['table']}"


def scores(r: ScoresResult) -> Iterator[RenderableType]:
    yield f"Scores: {r['rows']:,} pairs in {r['table']}, {r['unscored']:,} of them without a score"
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())


def export(r: ExportResult) -> Iterator[RenderableType]:
    yield f"Run {r['run_id']} is in {r['file']}; onnxruntime's scores are within {r['largest_difference']:.0e} of ours"
