"""Jobs' results in words and tables."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tailwise.jobs import nightly_summary, study_summary
from tailwise.jobs.auto_summary import describe_choice
from tailwise.jobs.census import causes
from tailwise.jobs.config import Config
from tailwise.jobs.lake import Record
from tailwise.jobs.list_figures import against_bestsellers

_KEY = ("candidates", "weighting", "group", "metric", "k")


def describe(job: str, results: dict[str, Record], config: Config) -> Iterator[RenderableType]:
    """What to print when a job ends. ``results`` holds it and the jobs before it."""
    r = results[job]
    match job:
        case "simulate":
            yield f"Simulated {r['events']:,} events of {r['users']:,} users and {r['items']:,} items in {r['log']}"
        case "ingest" | "impressions":
            yield from _ingest(r, job)
        case "popularity" if "as_of" in r:
            yield f"Counts {r['dataset_id']}, as of {r['as_of']}: {r['events']:,.0f} events of {r['items']:,} items"
        case "popularity":
            yield from _dataset(r, config)
        case "propensities":
            source = ", from exposure" * r.get("exposure", 0)
            yield f"Propensities of {r['dataset_id']}: version {r['version']} of the table{source}"
        case "shards":
            yield f"Shards: {r['shards']:,}"
        case "auto":
            yield from describe_choice(r)
        case "train":
            yield from _training(r, config, "Run")
        case "base_train":
            yield from _training(r, config.undebiased(), "Base run")
        case "refit":
            yield f"Refit {r['run_id']}: run {r['refit_of']} again, on all events"
        case "recommend":
            yield f"Recommendations: {r['rows']:,} rows for {r['users']:,} users in {r['table']}"
            for name in sorted(r.keys() & {"allow", "block"}):
                yield f"  recommend.{name}: the model knows {r[name]['known']:,} of its {r[name]['ids']:,} ids"
            yield from [f"  similar items: {r['similar']:,} rows"] if r.get("similar") else []
        case "evaluate":
            yield from _metrics(r, results.get("base_evaluate"), config)
            yield from (Text(f"Warning: {warning}", "bold red") for warning in r.get("warnings", ()))
        case "compare":
            yield from study_summary.comparison(r)
        case "tune":
            yield from study_summary.search(r, config)
        case "audit":
            yield from study_summary.audit(r)
        case "report":
            yield f"Report: {r['file']}"
        case "diagnose":
            yield study_summary.table_of(*diagnosis_grid(r["vectors"]))
            yield from [f"Picture: {r['picture']}"] if r["picture"] else []
        case _ if job in nightly_summary.BY_JOB:
            yield from nightly_summary.BY_JOB[job](r)


def diagnosis_grid(tables: dict[str, Record]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for key, title, form in (
        ("items", "Items", ","),
        ("directions", "Directions", ","),
        ("separating", "  that separate head from tail (the paper's r)", ".1%"),
        ("positive", "  that rise with popularity (the paper's p)", ".1%"),
        ("correlated", "  correlated with it either way, at the 5% level", ".1%"),
        ("mean_correlation", "Mean size of Spearman's correlation", ".3f"),
        ("r_squared", "R² of popularity from the vectors", ".3f"),
        ("chance_r_squared", "  by chance", ".3f"),
    ):
        rows.append([title, *(format(measures[key], form) for measures in tables.values())])
    return ["Vectors", *tables], rows


def _ingest(r: Record, job: str) -> Iterator[str]:
    parts = f"{r['events']:,} events + {r['rejects']:,} rejects + {r['duplicates']:,} duplicates"
    parts += f" + {r['forgotten']:,} of forgotten users" if r["forgotten"] else ""
    new = f" (new files: {r['new_files']:,} of {r['files']:,})" if r["new_files"] < r["files"] else ""
    yield f"{job.capitalize()}: {r['rows']:,} rows = {parts}{new if r['new_files'] else ' (all read before)'}"
    yield from (f"  rejected, {reason}: {count:,}" for reason, count in r["reasons"].items())
    yield from [f"  removed, as their source lost them: {r['removed']:,}"] if r["removed"] else []


def _dataset(r: Record, config: Config) -> Iterator[str]:
    dropped = r["dropped"]
    yield (
        f"Dataset {r['dataset_id']}: {r['users']:,} users, {r['items']:,} items, {r['events']:,} events, "
        f"Gini {r['gini']:.4f}"
    )
    yield f"  split {r['split']}: {r['train']:,} train, {r['validation']:,} validation, {r['test']:,} test"
    if r["split"] == "time" and r.get("first_time") is not None:
        starts = {"training": "first_time", "validation": "validation_from", "test": "test_from"}
        dates = ", ".join(f"{part} from {_date(r[key])}" for part, key in starts.items() if r[key] is not None)
        yield f"  {dates}, to {_date(r['last_time'])} UTC"
    yield (
        f"  left out: {dropped['not_positive']:,} by type, label or rating, {dropped['repeats']:,} of {r['repeats']:,} "
        f"repeats ({config.filter.repeats}), {dropped['too_few']:,} by the minimum counts"
    )
    if absent := r.get("absent_types"):
        yield f"  no event has these of filter.event_types: {', '.join(absent)}"
    if dropped.get("of_bots"):
        yield f"  left out: {dropped['of_bots']:,} of users past filter.max_user_events, who are taken for bots"


def _date(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def _training(r: Record, config: Config, title: str) -> Iterator[str]:
    select, model = config.train.select, config.model
    knob = model.knob and model.knob.partition(".")[2]
    chosen = f"epoch {r['best_epoch']} of {r['epochs']}" if model.learns else "no training of its own"
    chosen = model.title if model.solved or model.blend.in_use else chosen
    line = f"{title} {r['run_id']}: {chosen}" + (f", {knob} = {r['knob']:g}" if knob else "")
    line += f", started from {r['starts_from']}" if r.get("starts_from") else ""
    if r["validation"] is None:
        yield f"{line}; nothing was tuned, as no user can be evaluated on validation"
        return
    protocol = f"{select.candidates}, {select.weighting}"
    yield f"{line}; validation {select.metric}@{select.k} {r['validation']:.4f} ({protocol})"
    if len(model.knobs) > 1 and r["knob"] == max(model.knobs):
        yield f"  {knob} is at the top of model.{model.knob}: a wider grid may do better"
    if (correlation := r.get("gate_correlation")) is not None:
        wrong = f", so {knob} cannot take popularity off" if correlation <= 0 else ""
        yield f"  its item gate has a rank correlation of {correlation:+.2f} with popularity{wrong}"
    if r.get("final_fit"):
        yield "  what is served was fitted once more, to all events; the figures are of the fit that held some out"


def _metrics(result: Record, base: Record | None, config: Config) -> Iterator[RenderableType]:
    settings, model = config.evaluate, config.model
    users = result["users"]["test"]
    if not users["evaluated"]:
        yield "No user has both a history and a new test item, so there are no test metrics; check the split settings"
        return
    k = config.train.select.k if config.train.select.k in settings.ks else settings.ks[0]
    columns = [
        {tuple(row[name] for name in _KEY): row["value"] for row in evaluation["metrics"] if row["split"] == "test"}
        for evaluation in ([base, result] if base else [result])
    ]
    name = model.name
    table = Table(
        f"Test, {model.title.partition('/')[0]}" if base or model.parts.learns else "Test",
        "Candidates",
        "Weights",
        box=box.SIMPLE_HEAD,
    )
    for heading in ["base", name, "change"] if base else [name]:
        table.add_column(heading, justify="right")
    headline = result.get("headline", {}).get("test")
    popular = _popular_cells(headline) if headline and headline["k"] == k else {}
    if popular:
        table.add_column("bestsellers", justify="right")
    for title, key in _rows(k):
        if all(key in column for column in columns):
            values = [column[key] for column in columns]
            cells = [_cell(key[3], value) for value in values] + ([_change(*values)] if base else [])
            table.add_row(title, key[0], key[1], *cells, *([popular.get(key, "")] if popular else []))
    yield table

    sample = f" in a sample of {settings.user_share:.0%}" if settings.user_share < 1 else ""
    average = "" if settings.average == "evaluated" else f"; plain accuracy is averaged as {settings.average}"
    yield f"{users['evaluated']:,} users evaluated and {users['not_evaluated']:,} not{sample}{average}."
    if census := result.get("census", {}).get("test"):
        yield from _census(census)
    yield (
        f"full: the catalogue{' less seen items' if config.exclude_seen else ''}. "
        f"sampled: {settings.negatives} negatives. ipw: 1/max(n, {settings.weight_floor})^{settings.weight_exponent:g}."
    )
    yield from against_bestsellers(result)
    if base:
        plain, weighted = ([column["full", w, "all", "ndcg", k] for column in columns] for w in ("none", "ipw"))
        yield (
            f"On full NDCG@{k}, {name} is {_compared(*weighted)} the base when weighted and {_compared(*plain)} it "
            "when plain. This is one seed, with no significance test."
        )


def _cell(metric: str, value: float) -> str:
    return f"{value:,.1f}" if metric == "average_popularity" else f"{value:.4f}"


def _popular_cells(headline: Record) -> dict[tuple[str, str, str, str, int | None], str]:
    figures = {"ndcg" if name == "accuracy" else name: value for name, value in headline["most_popular"].items()}
    return {("full", "none", "all", name, headline["k"]): _cell(name, value) for name, value in figures.items()}


def _census(census: Record) -> Iterator[str]:
    users, events = census["users"], census["events"]
    if users["new"]:
        yield f"  {users['new']:,} of those evaluated are new in test, and are judged from their first events"
    yield from [f"  users left out of test: {why}"] if (why := causes(users, "users")) else []
    cold = f"; {events['cold']:,} are of cold items, which no model can list" if events["cold"] else ""
    yield f"  {events['evaluated']:,} test events are targets{cold}"
    yield from [f"  the others: {why}"] if (why := causes(events, "events")) else []


def _rows(k: int) -> Iterator[tuple[str, tuple[str, str, str, str, int | None]]]:
    for metric, title in (("ndcg", "NDCG"), ("hit_rate", "Hit rate"), ("recall", "Recall")):
        for candidates in ("full",) if metric == "recall" else ("full", "sampled"):
            for weighting in ("none", "ipw"):
                yield f"{title}@{k}", (candidates, weighting, "all", metric, k)
    for group in ("head", "mid", "tail", "cold"):
        yield f"NDCG@{k}, {group} targets", ("full", "none", group, "ndcg", k)
    for metric in ("average_popularity", "gini", "coverage", "tail_share"):
        yield f"{metric.replace('_', ' ').capitalize()}@{k}", ("full", "none", "all", metric, k)
    yield "PRU", ("full", "none", "all", "pru", None)


def _change(base: float, value: float) -> str:
    return f"{(value - base) / abs(base):+.1%}" if base else ""


def _compared(base: float, value: float) -> str:
    return "level with" if value == base else f"{'better' if value > base else 'worse'} than"
