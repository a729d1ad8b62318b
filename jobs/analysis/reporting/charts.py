"""The report's charts, each as the bytes of an SVG file. A model has one colour in all of them."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tailwise.jobs.analysis.comparison.results import Comparison
from tailwise.jobs.analysis.comparison.verdict import titles
from tailwise.jobs.config.analysis import CompareSettings
from tailwise.jobs.lake.nights import Night
from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.training.progress import Epoch

GROUP_COLOURS = dict(zip(GROUPS, ("#d55e00", "#a6a6a6", "#0072b2"), strict=True))
_COLOURS = ("#222222", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#7b3fa0")
_MARKERS = "so^vDPX<>*"


class Charts:
    """Draws a comparison's charts, in which each candidate keeps its colour and marker."""

    def __init__(self, result: Comparison) -> None:
        self._result, self._entries = result, result["entries"]
        self._settings = CompareSettings(**result["settings"])
        named, base = titles(self._settings, "likes" in self._entries[0]["chosen"]), self._entries[0]
        self._titles = {name: title for name, title in named.items() if name in base["chosen"] or name in base["test"]}
        self._styles: dict[str, dict[str, Any]] = {
            entry["name"]: {"color": _COLOURS[place % len(_COLOURS)], "marker": _MARKERS[place % len(_MARKERS)]}
            for place, entry in enumerate(self._entries)
        }

    def frontier(self) -> bytes | None:
        """Draw validation accuracy against bias. A line follows a knob, and a ring marks the tested setting."""
        if not self._entries[0]["points"]:
            return None
        settings, by_likes = self._settings, self._settings.rule == "likes"
        best_evidence = "likes" if "likes" in self._titles else "none"
        bias, accuracy = settings.bias, best_evidence if by_likes else settings.accuracy.weighting
        figure, (axes,) = _panels(1, height=4.2)
        for entry in self._entries:
            points = sorted(entry["points"], key=lambda point: point["knob"])
            line = ":" if entry["role"] == "control" else "-"
            x, y = ([point[name] for point in points] for name in (bias, accuracy))
            axes.plot(x, y, label=entry["name"], linestyle=line, markersize=4, **self._styles[entry["name"]])
            size = 260 if entry["name"] == self._result["winner"] else 90
            colour = self._styles[entry["name"]]["color"]
            axes.scatter(entry["chosen"][bias], entry["chosen"][accuracy], size, facecolors="none", edgecolors=colour)
        if "comparison_id" in self._result and accuracy != "likes":
            name, loss = ("guard", settings.guard) if by_likes else ("budget", settings.budget)
            least = (1 - loss) * self._entries[0]["chosen"][accuracy]
            axes.axhline(least, color="#777777", linestyle="--", linewidth=1, label=name, zorder=0)
        axes.set(xlabel=self._titles[bias], ylabel=self._titles[accuracy])
        return _finished(figure, axes)

    def knobs(self) -> bytes | None:
        """Draw accuracy and bias on validation along each knob, as shares of the base's."""
        swept = [entry for entry in self._entries if len(entry["points"]) > 1]
        if not swept:
            return None
        figure, panels = _panels(len(swept), height=2.8)
        base = self._entries[0]["chosen"]
        for axes, entry in zip(panels, swept, strict=True):
            points = sorted(entry["points"], key=lambda point: point["knob"])
            for (name, title), line in zip(self._titles.items(), ("-", "--", ":", "-."), strict=False):
                shares = [point[name] / (base[name] or np.nan) for point in points]
                axes.plot([point["knob"] for point in points], shares, line, color="#222222", label=title)
            axes.axvline(entry["chosen"]["knob"], color=self._styles[entry["name"]]["color"], linewidth=1.5)
            axes.set(title=entry["name"], xlabel=entry["knob_name"])
            axes.set_xlim(points[0]["knob"] - points[-1]["knob"] / 50, points[-1]["knob"])
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        return _finished(figure, panels[0])

    def exposure(self, shares: dict[str, list[float]]) -> bytes:
        """Draw a bar for each of ``shares``, divided among head, mid and tail."""
        figure, (axes,) = _panels(1, height=0.9 + 0.34 * len(shares))
        values = np.array(list(shares.values()))
        for group, widths, ends in zip(GROUPS, values.T, values.cumsum(1).T, strict=True):
            bars = axes.barh(list(shares), widths, left=ends - widths, color=GROUP_COLOURS[group], label=group)
            labels = [f"{width:.0%}" if width > 0.04 else "" for width in widths]
            axes.bar_label(bars, labels, label_type="center", color="black" if group == "mid" else "white")
        axes.invert_yaxis()
        axes.set(xlim=(0, 1), xticks=[])
        axes.grid(False)
        return _finished(figure, axes)

    def groups(self, accuracy: dict[str, list[float]]) -> bytes:
        """Draw each model's accuracy on head, mid and tail targets."""
        figure, (axes,) = _panels(1, height=3)
        width = 0.8 / len(accuracy)
        for place, (name, values) in enumerate(accuracy.items()):
            left = np.arange(len(GROUPS)) - 0.4 + place * width
            axes.bar(left, values, width, align="edge", label=name, color=self._styles[name]["color"])
        axes.set_xticks(range(len(GROUPS)), [f"{group} targets" for group in GROUPS])
        axes.set(ylabel=self._titles["none"])
        return _finished(figure, axes)

    def learning(self, curves: dict[str, list[list[Epoch]]], title: str) -> bytes | None:
        """Draw validation and the loss by epoch, a line per seed."""
        if not curves:
            return None
        figure, panels = _panels(2, height=3)
        for axes, (key, ylabel) in zip(panels, (("validation", title), ("loss", "training loss")), strict=True):
            for name, by_seed in curves.items():
                for seed, curve in enumerate(by_seed):
                    values = np.array([getattr(epoch, key) for epoch in curve], dtype=float)
                    style: dict[str, Any] = {
                        "color": self._styles[name]["color"],
                        "marker": "." if len(curve) < 5 else None,
                    }
                    axes.plot(np.arange(len(curve)) + 1, values, label=None if seed else name, linewidth=1, **style)
            axes.set(xlabel="epoch", ylabel=ylabel)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _finished(figure, panels[0])


def tradeoff_chart(curve: list[dict[str, float]], knob: float) -> bytes | None:
    """Draw the items hit against accuracy along the knob, both as changes from no spreading, with the live point."""
    if len(curve) < 2 or not (curve[0]["accuracy"] and curve[0]["items_hit"]):
        return None
    figure, (axes,) = _panels(1, height=3.3, width=4.8)
    x, y = ([point[name] / curve[0][name] - 1 for point in curve] for name in ("items_hit", "accuracy"))
    axes.plot(x, y, ".-", color=_COLOURS[1])
    for at in (at for at, point in enumerate(curve) if point["knob"] == knob):
        axes.plot(x[at], y[at], "o", markersize=11, fillstyle="none", markeredgewidth=2, color=_COLOURS[2])
        axes.annotate("these lists", (x[at], y[at]), (8, 8), textcoords="offset points", color=_COLOURS[2])
    axes.set(xlabel="More items sold", ylabel="Change in accuracy")
    axes.margins(0.1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def night_chart(nights: list[Night]) -> bytes | None:
    """Draw accuracy, the items hit, the cold share and each job's seconds, night by night."""
    if len(nights) < 2:
        return None
    figure, panels = _panels(4, height=2.4)
    places = np.arange(len(nights))
    lines = {"accuracy": "accuracy (NDCG)", "items_hit": "items hit", "cold_share": "cold share"}
    for axes, (name, title) in zip(panels, lines.items(), strict=False):
        axes.plot(places, np.array([night.get(name) for night in nights], dtype=float), ".-", color=_COLOURS[1])
        axes.set(ylabel=title, ylim=(0, None))
    panels[2].yaxis.set_major_formatter(PercentFormatter(1))
    below = np.zeros(len(nights))
    for job in dict.fromkeys(job for night in nights for job in night["seconds"]):
        seconds = [night["seconds"].get(job, 0) for night in nights]
        panels[3].bar(places, seconds, bottom=below, label=job.replace("_", " "))
        below += seconds
    panels[3].set(ylabel="seconds")
    for axes in panels:
        marked = places[:: -(-len(nights) // 5)]
        axes.set_xticks(marked, [nights[place]["finished_at"][5:10] for place in marked])
    return _finished(figure, panels[3])


def _panels(count: int, height: float, width: float = 9.6) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1, axisbelow=True) for place in range(count)]
    for axes in panels:
        axes.grid(color="#eeeeee")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _finished(figure: Figure, with_labels: Axes) -> bytes:
    figure.legend(*with_labels.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    with io.BytesIO() as file:
        figure.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()
