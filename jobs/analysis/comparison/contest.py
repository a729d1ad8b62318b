"""The course of a comparison, in a lake or in memory: sweep, choose on validation, and confirm on test."""

from collections.abc import Sequence
from typing import Protocol

from tailwise.jobs.analysis.comparison.candidates import Candidate
from tailwise.jobs.analysis.comparison.choice import rule_of
from tailwise.jobs.analysis.comparison.results import FigureOnTest, Judgement, Point, Standing
from tailwise.jobs.analysis.comparison.sweeps import Evidence, Sweep, settings_of
from tailwise.jobs.analysis.comparison.verdict import advice, weak_base
from tailwise.jobs.config import Config
from tailwise.jobs.training.preconditions import Run
from tailwise.jobs.training.workspace import Workspace, train_models
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.evaluation.intervals import Estimate, seeds_p


class Judge(Protocol):
    """Measures finished runs, by the figure in ``compare.accuracy``."""

    def sweep(self, config: Config) -> Sweep:
        """Measure a run on validation at each of its knobs."""

    def test(self, config: Config) -> Evidence:
        """Measure a run on test at its own knob."""


def contest(workspace: Workspace[Run], judge: Judge, field: Sequence[Candidate], misses: bool = True) -> Judgement:
    """Compare candidates with the first, the base. Without ``misses``, only the base and the winner go on to test."""
    first = field[0].configs[0]
    train_models(workspace, [config for candidate in field for config in candidate.configs])
    swept = {each: settings_of(list(map(judge.sweep, each.configs)), first.compare.protected) for each in field}
    rule = rule_of(first.compare, swept[field[0]][0])
    if not rule.accuracy(rule.base):
        raise InputError(
            "the scores hit no later event, so there is no accuracy to protect; check their ids"
            if first.model.given.scores
            else "the base hits no validation item, so there is no accuracy to protect; check the split settings"
        )
    best = rule.best([setting for own in swept.values() for setting in own])
    chosen = {each: best if best in own else rule.best(own) for each, own in swept.items()}
    leader = next((each for each in field if chosen[each] is best and rule.qualifies(best)), None)

    # The choice is made. Only now is test read.
    finals = {each: each.at(chosen[each].knob) for each in field if misses or each in (field[0], leader)}
    train_models(workspace, [config for configs in finals.values() for config in configs])
    tested = {each: list(map(judge.test, configs)) for each, configs in finals.items()}
    entries = {}
    for each, seeds in tested.items():
        points = [setting.point(rule.base) for setting in swept[each]]
        entries[each] = standing(each, points, chosen[each].point(rule.base), seeds, tested[field[0]])
        entries[each]["qualifies"] = rule.qualifies(chosen[each])
    stands, said = advice(rule, best, entries[leader] if leader else None)
    return Judgement(
        winner=leader.name if leader and stands else None,
        withdrawn=leader.name if leader and not stands else None,
        verdict=said + weak_base(rule, list(entries.values())),
        entries=list(entries.values()),
    )


def standing(
    candidate: Candidate, points: list[Point], chosen: Point, seeds: Sequence[Evidence], base: Sequence[Evidence]
) -> Standing:
    """Gather a candidate's figures on validation, and those of its seeds on test against the base's."""
    knob = candidate.configs[0].model.knob
    return Standing(
        name=candidate.name,
        role=candidate.role,
        knob_name=knob and knob.rpartition(".")[2],
        run_ids=[seed.run_id for seed in seeds],
        points=points,
        chosen=chosen,
        test=against(seeds, base),
    )


def against(seeds: Sequence[Evidence], base: Sequence[Evidence]) -> dict[str, FigureOnTest]:
    """Give each figure's mean over seeds, its relative change from the base's, and the t-test's p."""
    found = {}
    for name in seeds[0].figures:
        if all(name in run.figures for run in (*seeds, *base)):
            own, theirs = ([run.figures[name] for run in runs] for runs in (seeds, base))
            mean, values = Estimate.mean(own), [each.value for each in own]
            change, p = mean.change_from(Estimate.mean(theirs)), seeds_p([each.value for each in theirs], values)
            found[name] = FigureOnTest(mean=mean.value, by_seed=values, change=change, p=p)
    if "likes" in found:
        found["likes"]["top_list"] = seeds[0].top_list
    return found


def winning_config(field: Sequence[Candidate], judgement: Judgement) -> Config | None:
    """Give the config of the winner's first seed at its chosen knob. None means to keep the base."""
    knobs = {entry["name"]: entry["chosen"]["knob"] for entry in judgement["entries"]}
    return next((each.at(knobs[each.name])[0] for each in field if each.name == judgement["winner"]), None)
