"""Audits worked by hand. In the log, a has 6 events, b has 3 and c has 1: the head, the middle and the tail."""

import json
from math import log2

import numpy as np
import pytest
from rich.console import Console

from tailwise.jobs.analysis.audit import audit
from tailwise.jobs.cli.summaries import describe
from tailwise.pipelines.errors import InputError


@pytest.fixture
def audited(context_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("user,item\n" + "".join(f"u{n},{item}\n" for n, item in enumerate("aaaaaabbbc")))

    def call(tables, *settings, later=None, keep=False):
        for name, text in (tables | ({"later.csv": later} if later else {})).items():
            (tmp_path / name).write_text(text)
        context = context_of(tmp_path / "lake", *settings)
        result = audit(context, "log.csv", list(tables), later and "later.csv", keep)
        with (console := Console(width=200, markup=False)).capture() as printed:
            console.print(
                *describe("audit", {"audit": json.loads(json.dumps(result, allow_nan=False))}, context.config)
            )
        return result | {"text": " ".join(printed.get().split()), "lake": context.lake}

    return call


def values(arm, key="figures"):
    return {name: figure["value"] for name, figure in arm[key].items()}


def test_the_bias_and_accuracy_of_a_top_list(audited):
    lists = "Rank;User;Item\n0;u1;a\n1;u1;b\n2;u1;c\n0;u2;new\n1;u2;a\n0;u3;a\nx;u3;b\n"
    result = audited({"top.csv": lists}, "audit.k=2", later="user,item\nu1,b\nu1,b\nu1,c\nu2,c\nu9,a\n")
    (arm,) = result["arms"]
    assert (arm["users"], arm["rows"], arm["judged"], arm["coverage"]) == (3, 5, 2, 3 / 4)
    assert arm["gini"] == pytest.approx((-3 * 0 - 1 * 1 + 1 * 1 + 3 * 3) / (3 * 5))
    assert values(arm) == pytest.approx(
        {"average_popularity": (3 * 6 + 3) / 5, "novelty": -(3 * log2(0.6) + log2(0.3) + log2(0.1)) / 5}
        | {"head_share": 3 / 5, "mid_share": 1 / 5, "tail_share": 1 / 5, "unknown_share": 1 / 5}
        | {"head_per_user": 1, "mid_per_user": 1 / 3, "tail_per_user": 1 / 3}
        | {"hit_rate": 1 / 2, "recall": 1 / 4, "precision": 1 / 4, "ndcg": 1 / log2(3) / (1 + 1 / log2(3)) / 2}
    )
    assert (result["catalogue"]["tail"], result["log"]["tail"]) == (2 / 4, 1 / 10)
    assert "Left out of top.csv, rank is not a whole number: 1" in result["text"]
    assert not result["lake"].root.exists()


def test_an_ab_test_finds_a_planted_effect_and_none_where_there_is_none(audited):
    rng, rows = np.random.default_rng(0), ["viewer,item,variant,Watch time,liked"]
    for user in range(4000):
        arm, chances, watched = (("old", [0.5, 0.3, 0.2], 10), ("[new]", [0.4, 0.3, 0.3], 11))[user % 2]
        rows += [f"{user},{item},{arm},{rng.normal(watched, 3)},true" for item in rng.choice(list("abc"), 5, p=chances)]
    settings = "audit.user=viewer", "audit.control=old", "audit.outcomes=[watch_time, liked]"
    result = audited({"ab.csv": "\n".join(rows)}, *settings, "audit.tail_below=2", "audit.head_above=5", keep=True)
    old, new = result["arms"]
    assert (old["name"], new["name"], values(old)["outcome:liked"]) == ("old", "[new]", 5)
    truths = {"tail_per_user": 0.5, "mid_per_user": 0, "head_share": -0.2, "outcome:watch_time": 0.1}
    for name, truth in truths.items():
        change = new["changes"][name]
        assert change["low"] < truth < change["high"]
        assert (change["low"] < 0 < change["high"]) == (truth == 0)
    assert "[new], change" in result["text"]
    assert len(result["lake"].steps("audit")) == 1


@pytest.mark.slow
def test_arms_of_unplanned_sizes_are_warned_of_and_many_arms_widen_the_intervals(audited):
    def table(arms):
        return {"ab.csv": "user,item,arm\n" + "".join(f"{n},{'abc'[n % 7 % 3]},{arms[n % 4]}\n" for n in range(800))}

    uneven, planned = audited(table("1233")), audited(table("1244"), "audit.shares={1: 25, 2: 25, 4: 50}")
    assert ("do not fit their planned shares" in uneven["text"], planned["sample_ratio"]["p"]) == (True, 1)
    alone = audited({"ab.csv": "".join(row for row in table("1233")["ab.csv"].splitlines(True) if row[-2] != "3")})
    wide, narrow = (result["arms"][1]["changes"]["head_share"] for result in (uneven, alone))
    assert (wide["value"], wide["high"] - wide["low"] > 1.07 * (narrow["high"] - narrow["low"])) == (
        narrow["value"],
        True,
    )


def test_two_tables_of_the_same_users_are_compared_in_pairs(audited):
    first = "user,item\n" + "".join(f"{user},{'ac'[user % 2]}\n" for user in range(50))
    result = audited({"z.csv": first, "a.csv": first + first.partition("\n")[2]})
    assert [arm["name"] for arm in result["arms"]] == ["z.csv", "a.csv"]
    assert result["arms"][1]["changes"]["tail_per_user"] == pytest.approx({"value": 1, "low": 1, "high": 1})


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("who,item\nu,a\n", [], r"audit\.user=NAME"),
        ("user,item\nu,a\n", ["audit.outcomes=[views]"], r"audit\.outcomes is 'views'"),
        ("user,item\nu,a\n", ["audit.k=3"], "need ranks"),
        ("user,item,arm\nu,a,x\n", ["audit.control=y"], "the arms are x"),
        ("user,item\nu,z\n", [], "no item of top.csv is in log.csv"),
    ],
)
def test_what_cannot_be_audited_is_named(audited, table, settings, message):
    with pytest.raises(InputError, match=message):
        audited({"top.csv": table}, *settings)
