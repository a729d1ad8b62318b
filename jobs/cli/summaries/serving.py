"""The results of recommending, scoring and exporting, in words."""

from collections.abc import Iterator

from rich.console import RenderableType

from tailwise.jobs.lake import Record


def lists(r: Record) -> Iterator[str]:
    yield f"Recommendations: {r['rows']:,} rows for {r['users']:,} users in {r['table']}"
    for name in sorted(r.keys() & {"allow", "block"}):
        yield f"  recommend.{name}: the model knows {r[name]['known']:,} of its {r[name]['ids']:,} ids"
    yield from [f"  drawn at random: {r['explored']:,} of them"] if "explored" in r else []
    yield from [f"  similar items: {r['similar']:,} rows"] if r.get("similar") else []


def scores(r: Record) -> Iterator[RenderableType]:
    yield f"Scores: {r['rows']:,} pairs in {r['table']}, {r['unscored']:,} of them without a score"
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())


def export(r: Record) -> Iterator[RenderableType]:
    yield f"Run {r['run_id']} is in {r['file']}; onnxruntime's scores are within {r['largest_difference']:.0e} of ours"
