import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn import functional as F

from tailwise.recmodels import exporting
from tailwise.recmodels.models.store import Stored, load_model, load_users, save_model, without_users
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.registry import BACKBONES, METHODS
from tailwise.recmodels.sources import base
from tailwise.recmodels.sources.neural import Neural
from tailwise.recmodels.training.warm_start import carry_over
from tests.recmodels import toys

ITEMS = [f"i{index}" for index in range(toys.ITEMS)]
HISTORY = ["i3", "unknown", "i7", "i11"]


@pytest.fixture
def stored(tmp_path):
    def store(knob=0.3, **settings):
        model = toys.model(**settings)
        model.head.observe(toys.tastes())
        users = pa.table({"user_id": [f"u{user}" for user in range(toys.USERS)], "user_index": range(toys.USERS)})
        save_model(tmp_path / "model", Stored(model.eval(), knob, pa.array(ITEMS)), [users], {})
        return Recommender(tmp_path / "model")

    return store


@pytest.mark.parametrize("method", ["dcr", "macr", "penalty", "most_popular"])
def test_a_list_is_the_best_scored_of_the_allowed_unblocked_unseen_items(stored, method):
    model = stored(method=method, user_width=None if method == "most_popular" else 4)
    scores = dict(zip(ITEMS, model.score(HISTORY, ITEMS, "u3"), strict=True))
    wanted = sorted(set(ITEMS[:30]) - {*HISTORY, *ITEMS[:3]}, key=lambda item: -scores[item])
    for k in (1, 5, 50):
        items, values = zip(*model.recommend(HISTORY, "u3", k, allow=iter(ITEMS[:30]), block=ITEMS[:3]), strict=True)
        assert (list(items), values) == (wanted[:k], pytest.approx([scores[item] for item in items], abs=1e-5))
    assert len(model.recommend(HISTORY, "u3", 99)) == toys.ITEMS - 3
    assert model.score(HISTORY, ["unknown", "i1", "i1"], "u3") == pytest.approx([None, scores["i1"], scores["i1"]])


def test_xquad_lists_no_blocked_item(stored):
    model = stored(method="xquad")
    best = [item for item, _ in model.recommend(HISTORY)]
    others = [item for item, _ in model.recommend(HISTORY, block=best)]
    assert (len(others), set(others) & set(best)) == (10, set())


def test_without_a_history_the_fallback_answers(stored, tmp_path):
    model = stored()
    counts = dict(zip(ITEMS, model.stored.model.popularity.count, strict=True))
    first, *others = sorted(counts.items(), key=lambda pair: -pair[1])[:4]
    assert model.recommend(["unknown"], k=3, block=[first[0]]) == others
    assert model.score([], [first[0]]) == [first[1]]
    silent = Recommender(tmp_path / "model", fallback="none")
    assert (silent.recommend([]), silent.score([], ["i1"])) == ([], [None])


def test_similar_items_are_the_nearest_by_cosine(stored, monkeypatch):
    monkeypatch.setattr(base, "ITEM_BLOCK", 7)
    model = stored()
    vectors = model.stored.model.head.item_vectors()["interest"]
    cosines = F.cosine_similarity(vectors[5], vectors)
    wanted = [ITEMS[index] for index in cosines.argsort(descending=True)[1:]]
    assert [item for item, _ in model.similar("i5", 9, block=wanted[:1])] == wanted[1:10]
    assert model.similar("unknown") == []


def test_serving_imports_no_engine(stored, tmp_path):
    stored()
    script = "import sys; from tailwise.recmodels.recommender import Recommender as R; R(sys.argv[1]).recommend(['i1'])"
    script += "; print({'ray', 'pyspark', 'deltalake'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True).strip() == "set()"


LEARNERS = [name for name, method in METHODS.items() if method.learns and name != "xquad"]
HEADS = list({(METHODS[name].head, METHODS[name].reranker): name for name in LEARNERS}.values())
SLOW_EXPORTS = [{"backbone": name, "method": "none", "heads": 2} for name in BACKBONES]
SLOW_EXPORTS += [{"backbone": "mf", "method": name} for name in HEADS]
SLOW_EXPORTS += [{"backbone": "mf", "matching": name} for name in ("cosine", "mlp")]


@pytest.mark.parametrize(
    "settings",
    [{"user_width": 4, "blocks": 1}, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW_EXPORTS)],
    ids=str,
)
def test_onnxruntime_gives_pytorchs_scores(stored, tmp_path, settings):
    model, file = stored(**settings), tmp_path / "model.onnx"
    exporting.write_onnx(model, file)
    assert exporting.largest_difference(model, file) < exporting.TOLERANCE
    assert b"site-packages" not in file.read_bytes()
    next(each for each in model.ranker.source.modules() if isinstance(each, Neural)).vectors.mul_(1.1).add_(0.01)
    assert exporting.largest_difference(model, file) > exporting.TOLERANCE


@pytest.mark.parametrize("method", HEADS)
def test_a_warm_start_follows_the_items_ids_and_leaves_new_rows_fresh(stored, tmp_path, method):
    earlier = stored(backbone="mf", method=method).stored
    ids = ["new", *ITEMS[:0:-1], "newer"]
    model = toys.seeded_model(earlier.model.settings, toys.USERS + 1, toys.popularity(np.arange(len(ids))), 1)
    before, tables = earlier.model.head.tables, model.head.tables
    fresh = tables.items.weight.clone(), tables.users.weight.clone()
    carry_over(earlier, load_users(tmp_path / "model"), model, pa.chunked_array([ids]))
    assert torch.equal(tables.items.weight, torch.cat((fresh[0][:1], before.items.weight.flip(0)[:-1], fresh[0][-1:])))
    assert torch.equal(tables.users.weight, torch.cat((before.users.weight, fresh[1][-1:])))


def test_an_erased_user_is_a_stranger_and_nobody_else_changes(stored, tmp_path):
    model, folder = stored(backbone="lightgcn"), tmp_path / "model"
    others = model.recommend(HISTORY, "u4")
    for name, data in without_users(folder, ["u3", "absent"]).items():
        (folder / name).write_bytes(data)
    tables, after = load_model(folder).model.head.tables, Recommender(folder)
    assert not tables.whole().users[3].any()
    assert not tables.users.weight[3].any()
    assert (after.recommend(HISTORY, "u3"), after.recommend(HISTORY, "u4")) == (model.recommend(HISTORY), others)


def test_exporting_turns_off_onnxruntimes_telemetry_before_that_is_imported():
    code = "import os, sys, tailwise.recmodels.exporting; print(os.environ[sys.argv[1]], 'onnxruntime' in sys.modules)"
    others = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code, "ORT_DISABLE_TELEMETRY"], env=others) == b"1 False\n"
