"""Catalogues, rules, exposure and events of different worth, on frames."""

import gzip
import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tailwise
from tailwise.jobs.config import load_config
from tailwise.jobs.preparation.attributes import merged
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.policy.diversity import diversities
from tailwise.recmodels.sources.content import Content
from tests.jobs.store import KNN, RULES, SOLD, UNSOLD, as_lists, catalogue, check_rules, events, number, people

NEW = [f"i{n}" for n in range(SOLD, SOLD + UNSOLD)]
NO_LOG = pa.array([], pa.string())
NEURAL = {"model.width": 16, "model.blocks": 1, "model.item_encoder": "features", "model.feature_rows": 512}
NEURAL |= {"train.epochs": 8, "train.learning_rate": 0.02, "train.select.weighting": "none", "train.refit": False}
CSV = "sku,title,genres,price,vector\n" + "".join(
    f'{n},"Café, no. {n}",a|b{n % 3},{n}.5,"[0.5, {n}.25]"\n' for n in range(20)
)


def read(file, before=None, **settings):
    config = load_config(settings={"items": settings})
    return merged(before or Attributes(), file, "item", config, NO_LOG)[0]


def own_colour(lists):
    return np.mean([number(item) % 4 == number(user) % 4 for user, items in lists.items() for item in items])


def test_a_price_is_read_as_a_shop_writes_it():
    prices = ["1234.5", "1234,5", "$1,234.50", "1.234,50 €", "1\xa0234,5", "1,234,500", "0.125", "ask", "1,2,3"]
    np.testing.assert_array_equal(as_numbers(pa.array(prices)), [1234.5] * 5 + [1234500, 0.125, np.nan, np.nan])


def test_a_catalogue_is_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    clean = read(tmp_path / "a.csv")
    kinds = {name: column.kind for name, column in clean.columns.items()}
    assert kinds == {"title": "text", "genres": "tags", "price": "number", "vector": "vector"}
    frame = pl.read_csv(tmp_path / "a.csv")
    typed = frame.with_columns(
        pl.col("sku").cast(pl.Float64),
        pl.col("genres").str.split("|"),
        pl.col("vector").str.json_decode(pl.List(pl.Float64)),
    )
    typed.reverse().write_parquet(tmp_path / "b.parquet")
    typed.write_ndjson(tmp_path / "c.jsonl")
    frame.write_csv(tmp_path / "d.csv", separator=";", include_bom=True, line_terminator="\r\n")
    (tmp_path / "e.csv.gz").write_bytes(gzip.compress(f"\n{CSV}\n\n".encode()))
    for name in ("b.parquet", "c.jsonl", "d.csv", "e.csv.gz"):
        assert read(tmp_path / name).rows().equals(clean.rows()), name
    (tmp_path / "f.txt").write_bytes(CSV.partition("\n")[2].encode("cp1252"))
    with pytest.raises(tailwise.InputError, match=r"items\.encoding"):
        read(tmp_path / "f.txt")
    assert read(tmp_path / "f.txt", encoding="cp1252", names=frame.columns, separator=",").rows().equals(clean.rows())
    assert Attributes.from_rows(clean.rows()).rows().equals(clean.rows())


def test_an_update_replaces_only_its_own_ids_and_columns(tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "b.csv").write_text("sku,price,stock\n3,1,0\n3,7,0\n4,,2\n99,5,1\n")
    found = read(tmp_path / "b.csv", read(tmp_path / "a.csv"))
    values = {
        name: dict(zip(found.ids.to_pylist(), own.lists.to_pylist(), strict=True))
        for name, own in found.columns.items()
    }
    assert [values["price"][key] for key in ("2", "3", "4", "99")] == [["2.5"], ["7"], [], ["5"]]
    assert (values["title"]["3"], values["title"]["99"], values["stock"]["2"]) == (["Café, no. 3"], [], [])
    assert found.columns["price"].kind == "number"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("code,title\n1,a\n", r"items\.id"),
        ("sku,title\n1,a,b\n", "has 3 cells"),
        ("sku,title\n,a\n", "no sku"),
        ("sku,a,a\n1,2,3\n", "two columns"),
        ("sku\n1\n", "no column beside"),
        ("sku,title\n", "no rows"),
        ("", "empty"),
        ('sku,title\n1,"open\n', "cannot read"),
        ('sku,v\n1,[0.5]\n2,"[0.5, 1]"\n', "differ in length"),
        ("sku,v\n1,[NaN]\n", "not finite"),
    ],
)
def test_a_bad_catalogue_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(tailwise.InputError, match=cause):
        read(tmp_path / "a.csv")


def test_items_added_after_training_are_listed_by_their_content_and_have_neighbours(tmp_path):
    model = tailwise.fit(events(), KNN, items=catalogue()[:SOLD])
    assert model.recommend_all(2, allow=NEW).is_empty()
    before, model = model.recommend_all(5), model.with_items(catalogue()[SOLD:])
    assert own_colour(as_lists(model.recommend_all(1, allow=NEW))) > 0.75
    assert as_lists(model.recommend_all(5, block=NEW)) == as_lists(before)
    assert {number(item) % 4 for item in model.similar(NEW[1], 2)["similar_item_id"]} == {1}
    assert own_colour(as_lists(model.recommend_histories({"u2": [NEW[2]]}, 1))) == 1
    model.save(tmp_path / "model")
    assert tailwise.load(tmp_path / "model").recommend_all(allow=NEW).equals(model.recommend_all(allow=NEW))
    scores = tailwise.Recommender(tmp_path / "model").score(["i1", "i5", "i9"], [NEW[0], NEW[1], "other"])
    assert scores[1] > scores[0]
    assert scores[2] is None


@pytest.mark.parametrize(
    ("backbone", "method"),
    [("sasrec", "dcr"), ("mf", "iid"), ("lightgcn", "penalty"), ("gru4rec", "centring"), ("mf", "dice"), ("mf", "pd")],
)
def test_the_item_encoder_places_new_items_under_any_backbone_and_method(tmp_path, backbone, method):
    items = catalogue().select("sku", colour=pl.col("title").str.extract(r"A (\w+)"))
    settings = NEURAL | {"model.backbone": backbone, "model.method": method}
    model = tailwise.fit(events(), settings | {"train.batch_size": 64}, items=items)
    model.save(tmp_path / "model")
    lists = tailwise.load(tmp_path / "model").recommend_all(2, allow=NEW)
    assert lists.equals(model.recommend_all(2, allow=NEW))
    assert own_colour(as_lists(lists)) > 0.6


def test_an_encoder_with_no_features_is_refused():
    with pytest.raises(tailwise.InputError, match="--items"):
        tailwise.fit(events(), NEURAL)


def test_attributes_tell_what_a_user_with_one_event_or_none_likes():
    lists = as_lists(tailwise.fit(events(), KNN, users=people()).recommend_all(3))
    assert own_colour({f"u{n}": lists[f"u{n}"] for n in range(240, 244)}) == 1
    # The one event is the same for all, so only the country can tell.
    log = pl.concat(
        [
            events(),
            events(280)
            .filter(pl.col("user").str.slice(1).cast(int) >= 240)
            .unique("user")
            .with_columns(item=pl.lit("i0")),
        ]
    )
    settings = NEURAL | {
        "model.backbone": "mf",
        "model.method": "none",
        "model.item_encoder": "ids",
        "split.hold_out": False,
    }
    late = [f"u{n}" for n in range(240, 280)]
    plain, told = (
        own_colour(
            as_lists(tailwise.fit(log, settings | {"model.user_encoder": kind}, users=people(280)).recommend(late, 3))
        )
        for kind in ("ids", "features")
    )
    assert told > 0.6 > plain


@pytest.mark.filterwarnings("ignore")
def test_a_text_model_knows_that_other_words_mean_the_same(tmp_path):
    words = ["puppy food", "dog biscuits", "laptop charger", "notebook power cable"]
    (tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps({"id": n, "title": text}) for n, text in enumerate(words[:3]))
    )
    (tmp_path / "b.jsonl").write_text(json.dumps({"id": 3, "title": words[3]}))
    first = read(tmp_path / "a.jsonl", text_model="sentence-transformers/all-MiniLM-L6-v2")
    alike = Content(Features.of(read(tmp_path / "b.jsonl", first)), np.ones(4), 4).alike(np.arange(4))
    assert (alike - np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]
    again = read(tmp_path / "b.jsonl", first, text_model="sentence-transformers/all-MiniLM-L6-v2")
    (pinned,) = (name for name in again.columns if name.startswith("text by"))
    assert pinned in first.columns
    assert re.fullmatch(r"text by sentence-transformers/all-MiniLM-L6-v2@[0-9a-f]{40}", pinned)


@pytest.mark.parametrize("model", [{}, {"model.method": "xquad", "model.fixed_knob": 0.5}, {"rules.diversity": 2}])
def test_lists_are_full_and_obey_every_rule(model):
    fitted = tailwise.fit(events(), KNN | RULES | model, items=catalogue(), users=people())
    lists = as_lists(fitted.recommend_all())
    assert len(lists) == 244
    check_rules(lists, events())
    assert {len(items) for items in as_lists(fitted.recommend_all(30)).values()} == {14}  # seven brands


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rules.most_per": {"maker": 1}}, "has only brand"),
        ({"rules.visible": {"countries": "region"}}, "have only country"),
        ({"recommend.floors": {"maker=x": 0.1}}, "none of these"),
        ({"recommend.min_exposure": 40}, "needs 3,520 places"),
        ({"recommend.max_exposure": 3}, "fills 264 places"),
        ({"recommend.floors.tail": 0.5, "recommend.caps.tail": 0.4}, "above its cap"),
    ],
)
def test_a_rule_or_a_limit_that_cannot_apply_is_refused(settings, cause):
    with pytest.raises(tailwise.InputError, match=cause):
        tailwise.fit(events(), KNN | settings, items=catalogue(), users=people())


def test_diversity_is_measured_by_content_and_its_reranker_raises_it():
    items = catalogue().select("sku", colour=pl.col("title").str.extract(r"A (\w+)"))
    described = merged(Attributes(), items, "item", load_config(), NO_LOG)[0].of(items["sku"].to_arrow().cast("string"))
    content = Content(Features.of(described), np.ones(len(items)), len(items))
    assert diversities(Ragged.from_lists([[0, 4, 8], [0, 1, 5], [3]]), content) == pytest.approx([0, 2 / 3], abs=1e-6)
    plain, mixed = (
        as_lists(tailwise.fit(events(), KNN | {"rules.diversity": w}, items=items).recommend_all(4)) for w in (0, 9)
    )
    colours = [np.mean([len({number(item) % 4 for item in own}) for own in lists.values()]) for lists in (plain, mixed)]
    assert colours[0] + 1 < colours[1]
    assert all(plain[user][0] == mixed[user][0] for user in plain)


def test_floors_and_caps_hold_exactly_beside_the_rules_and_single_requests_follow_them_nearly():
    limits = {"recommend.min_exposure": 8, "recommend.max_exposure": 60, "recommend.floors": {"new": 0.08}}
    limits["recommend.caps"] = {"brand": 0.16, "kind=Food": 0.05}
    free, model = (tailwise.fit(events(), KNN | RULES | own, items=catalogue(), users=people()) for own in ({}, limits))
    check_rules(lists := as_lists(model.recommend_all()), events())
    places = Counter(number(item) for items in lists.values() for item in items)
    assert len(places) == 80
    assert 8 <= min(places.values()) <= max(places.values()) <= 60
    assert sum(count for n, count in places.items() if n >= SOLD) >= 0.08 * 2440
    assert sum(count for n, count in places.items() if n < 8) <= 0.05 * 2440
    assert np.bincount([n // 4 % 7 for n in places], list(places.values())).max() <= 0.16 * 2440
    new = [each.recommend(list(lists))["item_id"].is_in(NEW).mean() for each in (free, model)]
    assert new[0] < 0.06
    assert new[1] == pytest.approx(0.08, abs=0.01)


def test_a_floor_that_the_rules_rule_out_is_named_and_lists_stay_full():
    items = catalogue().with_columns(countries=pl.when(sku="i7").then(pl.lit("Chad")))
    settings = KNN | {"rules.visible": {"countries": "country"}, "recommend.min_exposure": 2}
    with pytest.warns(UserWarning, match="met: item i7 has 0 places, against its floor of 2$"):
        lists = tailwise.fit(events(), settings, items=items, users=people()).recommend_all()
    assert (len(lists), lists["item_id"].n_unique()) == (2440, 87)


@pytest.mark.parametrize(
    "model",
    [
        {"model.backbone": "ease"},
        {"model.backbone": "two_stage", "model.two_stage.sources": ["neighbours"]},
        {"model.backbone": "mf", "model.method": "none", "model.width": 4, "train.epochs": 10},
    ],
)
@pytest.mark.parametrize("worth", [{"worth.by_type": {"BUY": 20}}, {"input.weight": "spent", "worth.scale": "linear"}])
def test_lists_follow_the_events_that_are_worth_more(model, worth):
    """Everyone buys one colour, and in the same hour looks as often at one of another set of items."""
    views = events(seed=1).with_columns(item="v" + pl.col("item").str.slice(1), event=pl.lit("view"), spent=1)
    log = pl.concat([events().with_columns(event=pl.lit("buy"), spent=20), views.with_columns(pl.col("time") - 10**6)])
    settings = model | {"split.hold_out": False, "train.learning_rate": 0.02}
    plain, weighed = (
        tailwise.fit(log, settings | own).recommend_all(3)["item_id"].str.starts_with("i").mean() for own in ({}, worth)
    )
    assert weighed > plain + 0.2


def test_a_return_and_a_weight_under_the_threshold_are_no_events():
    log = events().with_columns(seconds=pl.col("item").replace_strict({"i0": -1, "i1": 3}, default=60))
    listed = [
        set(tailwise.fit(log, KNN | {"input.weight": "seconds"} | own).recommend_all(80)["item_id"])
        & {"i0", "i1", "i2"}
        for own in ({}, {"filter.min_weight": 10})
    ]
    assert listed == [{"i1", "i2"}, {"i2"}]


@pytest.mark.slow
def test_the_default_can_spread_its_lists_by_allocation():
    rng = np.random.default_rng(0)
    liking = rng.normal(size=(300, 6)) @ rng.normal(size=(6, 200)) - np.arange(200) / 40 + rng.gumbel(size=(300, 200))
    log = pl.DataFrame(
        {"user": np.arange(300).repeat(12), "item": rng.permuted(liking.argsort()[:, -12:], axis=1).ravel()}
    )
    model = tailwise.fit(log, {"auto.minutes": 0.02, "auto.reranker": "allocation", "train.guard": 0.5})
    assert model.settings["model"]["reranker"] == "allocation"
    chosen, plain = (np.bincount(model.recommend_all(**own)["item_id"], minlength=200) for own in ({}, {"knob": 0}))
    assert np.count_nonzero(chosen) > 1.5 * np.count_nonzero(plain)
    assert chosen.std() < plain.std()
