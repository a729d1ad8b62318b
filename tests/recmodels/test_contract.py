"""What every backbone, method and loss must do together."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.registry import BACKBONES, LOSSES, METHODS
from tailwise.recmodels.store import Stored, save_model
from tests.recmodels import toys

MODELS = [{"backbone": b, "method": m, "loss": loss} for b, m, loss in itertools.product(BACKBONES, METHODS, LOSSES)]
MODELS += [{"method": method, "user_width": 4} for method in ("none", "dcr")]
ITEM_IDS = [f"i{index}" for index in range(toys.ITEMS)]
HISTORY = ["i0", "i4", "i8"]
"""Items of the first taste."""


@pytest.fixture(scope="module", params=MODELS, ids=lambda settings: "-".join(map(str, settings.values())))
def trained(request):
    trainer = toys.trainer(toys.model(**request.param))
    for _ in range(20):
        trainer.run_epoch()
    return trainer


def store(model, folder, knob=0.0):
    users = pa.table({"user_id": [f"u{index}" for index in range(toys.USERS)], "user_index": range(toys.USERS)})
    save_model(folder, Stored(model, knob, pa.array(ITEM_IDS)), [users], {})
    return folder


@pytest.fixture(scope="module")
def recommender(trained, tmp_path_factory):
    return Recommender(store(trained.model, tmp_path_factory.mktemp("model") / "m", knob=0.25))


def test_it_learns(trained):
    first, last = trained.curve[0], trained.curve[-1]
    assert last.loss < 0.8 * first.loss
    assert max(epoch.validation for epoch in trained.curve) > 0.17  # chance is 0.09


def test_every_parameter_gets_a_gradient(trained):
    trained.backward(next(trained.stream.epoch(1, toys.CPU)))
    assert [name for name, parameter in trained.model.named_parameters() if parameter.grad is None] == []


def test_saving_and_loading_keep_the_scores(trained, recommender):
    ranker = Ranker(trained.model.head)
    history = Ragged.from_lists([[0, 4, 8]])
    top = ranker.top(ranker.encode(np.array([4]), history), history, 10, 0.25)
    expected = [(ITEM_IDS[item], score) for item, score in zip(top.items.values, top.scores.tolist(), strict=True)]
    assert recommender.recommend(HISTORY, "u4") == expected


def test_an_unknown_user_is_scored_from_their_history(recommender):
    items = recommender.recommend([*HISTORY, "never seen"], "stranger", k=5)
    assert items == recommender.recommend(HISTORY, k=5)
    assert np.isfinite([score for _, score in items]).all()
    assert items != recommender.recommend(["i1", "i5", "i9"], k=5)


def test_a_user_with_no_history_gets_the_most_popular_items(trained, recommender):
    counts = trained.model.popularity.count
    items = recommender.recommend([], "stranger", k=3)
    assert [score for _, score in items] == sorted(counts, reverse=True)[:3]
    assert items[0][0] == ITEM_IDS[counts.argmax()]


def test_one_switch_hides_the_whole_history(recommender):
    long_history = ITEM_IDS[:55]  # far past max_len
    assert {item for item, _ in recommender.recommend(long_history, "u0")} == set(ITEM_IDS[55:])
    assert len(recommender.recommend(long_history, "u0", exclude_seen=False)) == 10


def test_a_model_of_a_later_format_is_refused(tmp_path):
    card = store(toys.model(), tmp_path / "m") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        Recommender(card.parent)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("settings", MODELS)
def test_a_gpu_follows_the_cpu(settings):
    cpu, gpu = (toys.trainer(toys.model(dropout=0, **settings).to(device)).run_epoch() for device in ("cpu", "cuda"))
    assert gpu.loss == pytest.approx(cpu.loss, rel=1e-2)
