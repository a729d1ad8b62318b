"""What every backbone, method and loss must do together."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pytest

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.models.store import Stored, save_model
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, LOSSES, METHODS
from tests.recmodels import toys

LEARNERS = [name for name in METHODS if ModelSettings(method=name).learns]
MODELS = [{"backbone": backbone, "method": method} for backbone in BACKBONES for method in METHODS]
MODELS += [
    {"backbone": backbone, "method": name, "loss": loss}
    for name, (loss, backbone) in itertools.product(LEARNERS, zip(LOSSES, itertools.cycle(["sasrec", "mf"])))
    if not METHODS[name].only_loss
]
MODELS += [
    {"method": method} | extra
    for method in ("none", "dcr")
    for extra in (
        {"user_width": 4},
        {"matching": "mlp"},
        {"matching": "cosine", "temperature": 0.2},
        {"loss": "sampled_softmax", "sampler": "mixed"},
        {"weighting": "ips_cn", "regulariser": "iid", "reranker": "penalty"},
    )
]
ITEM_IDS = [f"i{index}" for index in range(toys.ITEMS)]
HISTORY = ["i0", "i4", "i8"]
"""Items of the first taste."""


def store(model, folder, knob=0.0):
    users = pa.table({"user_id": [f"u{index}" for index in range(toys.USERS)], "user_index": range(toys.USERS)})
    save_model(folder, Stored(model, knob, pa.array(ITEM_IDS)), [users], {})
    return folder


def trained(settings):
    """A model as the train job makes it, with its loss checked on the way."""
    model = toys.model(**settings)
    if model.settings.parts.reranker != "none":
        method = "none" if METHODS[settings["method"]].reranker != "none" else settings["method"]
        model.take_over(trained(settings | {"method": method, "reranker": "none"}), 0.5)
        model.observe(toys.tastes())
    elif model.settings.learns:
        trainer = toys.trainer(model, learning_rate=0.004)
        losses = [trainer.train(trainer.stream.epoch(epoch, toys.CPU)) for epoch in range(1, 7)]
        assert sum(losses[-2:]) < sum(losses[:2])
        assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
    else:
        model.head.observe(toys.tastes())
    return model


@pytest.mark.parametrize("settings", MODELS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_contract(settings, tmp_path):
    model = trained(settings)
    ranker, history, nothing = model.ranker(), Ragged.from_lists([[0, 4, 8]]), Ragged.from_lists([[]])
    user = ranker.encode(np.array([4]), history)
    top = ranker.top(user, nothing, toys.ITEMS, 0.25)
    assert sorted(top.items.values) == list(range(toys.ITEMS))
    assert np.isfinite(top.scores).all()
    ranks = ranker.full_ranks(user, Ragged.from_lists([top.items.values[[0, 9]]]), nothing, [0.25])
    assert ranks.tolist() == [[1, 10]]
    if model.settings.parts.reranker != "xquad":  # whose scores belong to a list, not to a pair
        assert ranker.scores(user, 0.25).at(top.items) == pytest.approx(top.scores, abs=1e-4)

    loaded = Recommender(store(model, tmp_path / "model", knob=0.25))
    expected = [(ITEM_IDS[item], score) for item, score in zip(top.items.values, top.scores.tolist(), strict=True)]
    assert loaded.recommend(HISTORY, "u4", k=toys.ITEMS, exclude_seen=False) == expected

    stranger = loaded.recommend([*HISTORY, "never seen"], "stranger", k=5)
    assert stranger == loaded.recommend(HISTORY, k=5)
    assert np.isfinite([score for _, score in stranger]).sum() == 5
    if model.settings.parts.learns:
        assert stranger != loaded.recommend(["i1", "i5", "i9"], k=5)
    assert [score for _, score in loaded.recommend([], "stranger", k=3)] == sorted(model.popularity.count)[:-4:-1]
    long_history = ITEM_IDS[:55]  # far past max_len
    assert {item for item, _ in loaded.recommend(long_history, "u0")} == set(ITEM_IDS[55:])


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("method", ["none", "dcr"])
def test_every_backbone_learns_tastes(backbone, method):
    trainer = toys.trainer(toys.model(backbone=backbone, method=method))
    assert any(trainer.run_epoch().validation > 0.17 for _ in range(40))  # chance is 0.09


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "ips", "weighting": "ipw"}, "its own weighting"),
        ({"method": "pid", "regulariser": "iid"}, "its own regulariser"),
        ({"method": "ipw_bce", "loss": "softmax"}, "names its loss"),
        ({"method": "random", "regulariser": "iid"}, "learns nothing"),
        ({"backbone": "mf", "user_width": 4}, "sequential backbones"),
        ({"sampler": "mixed"}, "cannot correct"),
        ({"loss": "softmax", "negatives": 5}, "every item"),
        ({"method": "pid", "matching": "mlp"}, "dot product"),
    ],
)
def test_a_combination_without_meaning_is_refused_with_the_reason(settings, reason):
    with pytest.raises(ValueError, match=reason):
        ModelSettings(**settings)


def test_a_model_of_a_later_format_is_refused(tmp_path):
    card = store(toys.model(), tmp_path / "m") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        Recommender(card.parent)
