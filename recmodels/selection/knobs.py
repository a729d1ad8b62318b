"""Choosing a model's knob, from validation's figures at each of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.selection.select import LEAST_COVERAGE, Aim, Guard, select


@dataclass(frozen=True)
class KnobChoice:
    """The chosen knob and the figures behind it. The fields are those of ``Epoch``, which describes them."""

    knob: float
    validation: float
    by_knob: list[float]
    plain: float
    standard_error: float
    floor: float | None
    by_likes: bool
    excused_by: float | None


def choose_knob(
    knobs: Sequence[float],
    selected: Sequence[Estimate],
    plain: Sequence[Estimate],
    loss: float | None,
    least: float = 0.0,
    likes: Sequence[Estimate] = (),
    listed: Sequence[int] = (),
) -> KnobChoice:
    """Choose the best ``selected`` figure among the knobs that keep plain accuracy, or else the least debiasing.

    Plain accuracy may lie a share ``loss`` below the undebiased figure, and not under ``least``. None is no guard.

    With ``likes``, the best-liked knob wins, and one that is liked significantly more than no debiasing is free of the
    guard. ``listed`` says how many distinct items each knob's lists hold, as narrow lists are not chosen.
    """
    by_strength = sorted(range(len(knobs)), key=lambda at: abs(knobs[at]))
    base, aim = by_strength[0], Aim(selected.__getitem__)

    def liked_more(at: int) -> bool:
        return bool(likes) and likes[at].exceeds(likes[base])

    guard = Guard[int](plain.__getitem__, plain[base], loss or 0.0, errors=1, least=least, along_knob=True)
    if likes:
        aim = Aim(likes.__getitem__, tie_break=lambda at: selected[at].value)
        guard = replace(guard, lifted=liked_more, requires=lambda at: listed[at] >= LEAST_COVERAGE * listed[base])
    best = select(range(len(knobs)), aim) if loss is None else select(by_strength, aim, guard)
    at, by_knob = base if best is None else best, [each.value for each in likes or selected]
    return KnobChoice(
        knob=knobs[at],
        validation=by_knob[at],
        by_knob=by_knob,
        plain=plain[at].value,
        standard_error=(plain[at] - plain[base]).error,
        floor=None if loss is None else guard.floor,
        by_likes=bool(likes),
        excused_by=plain[base].value if liked_more(at) else None,
    )
