"""What a fitted model knows about itself, and how it shows that: as text, and in a notebook with a chart."""

import base64
import html
import io

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.evaluation.list_figures import headline_words, hit_words, job_words
from tailwise.jobs.lake.datasets import DatasetSizes
from tailwise.jobs.memory import Measures
from tailwise.jobs.training.auto_summary import describe_choice, describe_fit
from tailwise.jobs.training.searching import AutoResult


class Card(Measures):
    """A model's measures, and how it was made. It is stored in ``model.json``."""

    config: Tree
    library: str
    """The one whose frame it was given: ``pandas``, ``polars`` or ``pyarrow``."""
    dataset: DatasetSizes
    search: AutoResult | None
    verdict: list[str]
    """Of a re-ranking."""


def as_text(config: Config, card: Card, knob_name: str, knob: float) -> str:
    lines = _sentences(config, card)
    if card["tradeoff"]:
        lines += [
            "",
            f"On validation, by the knob ({knob_name or 'none'}):",
            "   knob  NDCG@10  popularity   Gini  coverage" + "  items hit" * ("items_hit" in card["tradeoff"][0]),
        ]
    for point in card["tradeoff"]:
        figures = "{knob:7.3g}  {none:7.4f}  {average_popularity:10,.1f}  {gini:5.3f}  {coverage:8.1%}".format(**point)
        figures += f"  {point['items_hit']:9,.0f}" if "items_hit" in point else ""
        lines.append(figures + ("  <- in use" if point["knob"] == knob else ""))
    return "\n".join(lines)


def as_html(config: Config, card: Card, knob_name: str, knob: float) -> str:
    title, *others = map(html.escape, _sentences(config, card))
    chart = _chart(card["tradeoff"], knob_name, knob) if card["tradeoff"] else ""
    return f"<div><p><b>{title}</b></p><p>{'<br>'.join(others)}</p>{chart}</div>"


def _sentences(config: Config, card: Card) -> list[str]:
    sizes, found = card["dataset"], card["overview"]
    lines = [
        "Tailwise model {}, of {events:,} events, {users:,} users and {items:,} items".format(
            config.model.title, **sizes
        ),
        f"Split {sizes['split']}: {sizes['train']:,} train, {sizes['validation']:,} validation, {sizes['test']:,} test",
        *(describe_choice(card["search"]) if card["search"] else ()),
        *(describe_fit(account) if (account := card.get("account")) else ()),
    ]
    if (test := found["headline"].get("test")) and test["model"]:
        lines.append(headline_words(test, found["test"]["evaluated"]))
        lines += job_words(test) + hit_words(test)
    return lines + card.get("verdict", []) + [f"Warning: {warning}" for warning in card["warnings"]]


def _chart(points: list[dict[str, float]], knob_name: str, knob: float) -> str:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="Mean training events of the listed items", ylabel="NDCG@10 on validation")
    places = [(point["average_popularity"], point["none"]) for point in points]
    axes.plot(
        *zip(*places, strict=True),
        marker="o",
        markersize=4,
        color="#0072b2",
        label=f"each value of {knob_name or 'the knob'}",
    )
    for point, place in zip(points, places, strict=True):
        axes.annotate(f"{point['knob']:.3g}", place, xytext=(3, -10), textcoords="offset points", fontsize=7)
        if point["knob"] == knob:
            axes.plot(*place, "o", markersize=11, fillstyle="none", color="#d55e00", label="in use")
    axes.legend(frameon=False)
    figure.savefig(image := io.BytesIO(), format="svg")
    encoded = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="Accuracy against popularity bias" src="data:image/svg+xml;base64,{encoded}">'
