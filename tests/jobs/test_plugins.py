"""Plug-ins, by the example package, which `make install` installs, and by packages that are wrong."""

import json
import subprocess
import sys

import pytest

import tailwise
from tailwise.jobs.config import load_config
from tailwise.jobs.run import run
from tailwise.testing import example_events
from tests.jobs import shop

ALL_FOUR = ["model.backbone=markov", "model.method=offset", "model.loss=hinge", "model.reranker=head_tax"]
WRONG = """
import torch
from tailwise.plugins import Backbone, Encoder

class Forgetful(Encoder):
    def __init__(self, settings):
        super().__init__()
        self.hidden = [torch.nn.Linear(settings.width, settings.width)]

    def forward(self, x, layout):
        return self.hidden[0](x)

FORGETFUL = Backbone(Forgetful)
"""
PERSONAL = """
import torch
from tailwise.plugins import Method, Plain

class Personal(Plain):
    def __init__(self, settings, users, popularity):
        super().__init__(settings, users, popularity)
        self.register_buffer("moods", torch.ones(3, users))

PERSONAL = Method(Personal)
"""


def with_package(folder, points, program, source=WRONG, kind="backbones"):
    """Runs a program beside an installed package with these entries, and gives the last line of its errors."""
    (folder / "wrong.py").write_text(source)
    (info := folder / "wrong-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: wrong\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[tailwise.{kind}]\n{points}\n")
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_all_four_kinds_train_in_two_of_rays_workers_with_their_own_settings(context_of, tmp_path):
    own = ["model.plugins.markov.hidden=12", "model.plugins.head_tax.tax=[0.5]", "train.workers=2", "train.epochs=2"]
    context = context_of(tmp_path / "lake", *shop.SMALL, *ALL_FOUR, *own)
    results = dict(run(context, shop.write(tmp_path / "log.csv", shop.rows(0, 600))))
    stored = tailwise.Recommender(context.lake.model(results["train"]["run_id"])).stored
    assert stored.knob == 0.5
    assert (12, 8) in [tuple(each.shape) for each in stored.model.parameters()]
    assert stored.model.popularity.count.sum() == 600  # the two workers' final fit
    assert len(shop.listed(context.lake, "recommendations", results["train"]["run_id"])) == 60


@pytest.mark.parametrize(
    ("setting", "words"),
    [("markov.hiden=3", "hiden"), ("markov.hidden=0", "hidden"), ("nobody.hidden=3", "nobody")],
)
def test_a_plug_ins_settings_are_checked_like_ours(setting, words):
    with pytest.raises(tailwise.InputError, match=words):
        load_config(settings=[*ALL_FOUR, f"model.plugins.{setting}"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_folder_names_its_plug_in_and_cannot_bring_code(tmp_path):
    tailwise.fit(example_events(), {"model.backbone": "markov", "train.epochs": 1}).save(tmp_path)
    card = (tmp_path / "model.json").read_text()
    assert "tailwise_example" not in card
    for name in ("gone", "tailwise_example:MARKOV"):
        (tmp_path / "model.json").write_text(card.replace('"markov"', json.dumps(name)))
        with pytest.raises(ValueError, match="install its plug-in"):
            tailwise.Recommender(tmp_path)


@pytest.mark.parametrize(
    ("points", "words"),
    [
        ("mine = absent:X", "cannot be imported from absent:X"),
        ("mine = wrong:Forgetful", "must be a Backbone"),
        ("mine = wrong:FORGETFUL", "all that it has learned is in its state_dict"),
    ],
)
def test_a_wrong_plug_in_is_named_with_its_fault(tmp_path, points, words):
    program = "from tailwise.testing import check_contract; check_contract({'model.backbone': 'mine'})"
    assert words in with_package(tmp_path, points, program)


def test_a_forgotten_user_leaves_a_plug_ins_own_table(tmp_path):
    program = """
import sys, pathlib, safetensors.torch, tailwise, tailwise.testing
from tailwise.recmodels.models.store import load_users, without_users
folder = pathlib.Path("model")
settings = {"model.backbone": "mf", "model.method": "personal", "train.epochs": 1}
tailwise.fit(tailwise.testing.example_events(), settings).save(folder)
user = load_users(folder).sort_by("user_index")["user_id"][5].as_py()
weights = safetensors.torch.load(without_users(folder, [user])["weights.safetensors"])
print((weights["head.moods"] == 0).nonzero().tolist(), file=sys.stderr)
"""
    assert (
        with_package(tmp_path, "personal = wrong:PERSONAL", program, PERSONAL, "methods") == "[[0, 5], [1, 5], [2, 5]]"
    )


def test_a_parameter_that_a_plug_in_never_uses_is_named(tmp_path):
    source = PERSONAL.replace('register_buffer("moods", torch.ones(3, users))', "idle = torch.nn.Linear(1, 1)")
    program = "import tailwise.testing; tailwise.testing.check_contract({'model.method': 'personal'})"
    assert "does not depend on head.idle.weight" in with_package(
        tmp_path, "personal = wrong:PERSONAL", program, source, "methods"
    )
