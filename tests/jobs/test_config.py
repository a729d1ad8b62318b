import io
import re
from pathlib import Path

import pytest
from rich.console import Console

from tailwise.jobs.cli.terminal import Terminal
from tailwise.jobs.config import config_keys, load_config
from tailwise.jobs.config.sources import preset_names
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.upgrade import EARLIER_DEFAULTS
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.settings.registry import BACKBONES, LOSSES, METHODS, SIMPLE_BACKBONES

DOCS = Path(__file__).parents[2] / "docs"
FIRST_IDS = {
    "dcr-sasrec-games": "7cd51cb214e58798",
    "dcr-sasrec-ml-1m": "d5cd7de01be5ad72",
    "bpr-mf-ml-100k": "b040a93207ce330f",
    "pid-released-mf-ml-100k": "2510bb7969e89ee1",
    "mf-coat": "08d9aaa524ad6989",
}


def run_id(*settings):
    return ids.run_id(load_config(settings=settings), "dataset")


def test_later_sources_win(tmp_path):
    (tmp_path / "c.yaml").write_text("train: {epochs: 7, patience: 2}\n")
    config = load_config("dcr-sasrec-ml-1m", tmp_path / "c.yaml", ["train.epochs=5", "train.epochs=3"])
    assert (config.train.epochs, config.train.patience, config.model.max_len, config.model.method) == (3, 2, 200, "dcr")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "did you mean train.epochs"),
        ("modle.method=iid", "did you mean model.method"),
        ("train.epochs=0", "train.epochs: .* greater than or equal to 1"),
        ("model.method=dcrr", "choose one of none, dcr"),
        ("model.dcr.c=[]", "model.dcr.c"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("train.epochs", "key=value"),
        ("model.two_stage.sources=[als]", "needs model.backbone=two_stage"),
        ("filter.event_types=cart,buy", "write a list as"),
        ("train.warm_start=[1]", "train.warm_start: .* boolean"),
        ("popularity.as_of=31.03.2025", "popularity.as_of: write a date as 2025-03-31"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        load_config(settings=[setting])


@pytest.mark.parametrize("text", ["train: {epochs: 1}\ntrain: {patience: 2}", "train: {epochs: 1,\n  epochs: 2}"])
def test_a_key_that_a_file_has_twice_is_refused(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match="a second time on line 2"):
        load_config(file=tmp_path / "c.yaml")


def test_a_lone_value_is_a_list_of_one():
    config = load_config(settings=["filter.event_types=buy", "evaluate.ks=10", "train.epochs=3"])
    assert (config.filter.event_types, config.evaluate.ks, config.train.epochs) == (("buy",), (10,), 3)


@pytest.mark.parametrize("separator", ["::", " ", ",", "\t", "|"])
def test_any_separator_can_be_set(separator):
    assert load_config(settings=[f"input.separator={separator}"]).input.separator == separator


@pytest.mark.parametrize("preset", preset_names())
def test_presets_survive_being_stored_with_a_run(preset):
    config = load_config(preset)
    stored = load_config(base=config.portable())
    assert stored.portable() == config.portable() != load_config().portable()
    assert ids.run_id(stored, "dataset") == ids.run_id(config, "dataset")


def test_a_runs_id_follows_what_decides_the_model_and_nothing_else():
    assert run_id() == run_id("recommend.k=3", "spark.memory=1g", "model.macr.alpha=1", "model.loss=bce")
    others = ["seed=1", "model.dcr.alpha=1", "model.method=iid", "model.loss=bpr", "evaluate.weight_floor=1"]
    assert len({run_id(), *map(run_id, others)}) == 6


def test_ids_never_change_between_releases():
    assert (ids.dataset_id(load_config(), 0), run_id()) == ("cb4d2423efa0c9af", "fe169e182bde1700")
    for config in (load_config(base=EARLIER_DEFAULTS), load_config("paper-protocol")):
        assert ids.run_id(config, "dataset") == "5e2a97f1861bfb1a"
    assert (
        ids.run_id(load_config(settings=["model.method=macr"], base=EARLIER_DEFAULTS), "dataset") == "03f90f58bdd6a8d1"
    )


@pytest.mark.parametrize(("preset", "first_release"), FIRST_IDS.items())
def test_the_papers_presets_keep_their_ids(preset, first_release):
    assert ids.run_id(load_config(preset), "dataset") == first_release


@pytest.mark.parametrize(
    ("preset", "first_release"),
    [("recommended", "6c6008b105924d8b"), ("recommended-unordered", "2d1db2ea73b2d40b"), ("demo", "dd528296d299e5c3")],
)
def test_the_other_presets_can_name_their_runs_of_the_first_release(preset, first_release):
    config = load_config(preset)
    earlier = config.with_defaults(EARLIER_DEFAULTS).changed(
        *["model.weighting=ips"] * (preset == "recommended-unordered")
    )
    assert ids.run_id(earlier, "dataset") == first_release != ids.run_id(config, "dataset")


def test_any_model_key_turns_the_search_off_and_other_keys_do_not():
    assert load_config(settings=["train.epochs=3"]).changed("seed=1").automatic
    for config in (load_config(settings=["model.width=8"]), load_config().changed("model.width=8").changed("seed=1")):
        assert (config.automatic, config.model.title) == (False, "sasrec/dcr")
    assert load_config(settings=["model.backbone=ease"]).model.title == "ease/none"


def test_methods_share_the_base_of_their_loss():
    def base(*settings):
        return ids.run_id(load_config(settings=settings).undebiased(), "dataset")

    assert base("model.dcr.alpha=1") == base("model.method=iid", "model.reranker=xquad") == run_id("model.method=none")
    assert base("model.method=dice") == run_id("model.method=none", "model.loss=bpr")


def test_the_manual_names_every_key_preset_and_method():
    def named(page):
        return set(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))

    assert {*config_keys(), *preset_names()} - named("configuration.md") == set()
    assert {*BACKBONES, *SIMPLE_BACKBONES, *LOSSES, *METHODS} - named("methods.md") == set()


def test_off_is_no_number_and_a_run_id_of_digits_stays_text(tmp_path):
    assert load_config(settings=["clean.keep_runs=off"]).clean.keep_runs is None
    for setting in ("clean.keep_runs=on", "train.epochs=off", "model.width=1000000000"):
        with pytest.raises(InputError, match=setting.partition("=")[0]):
            load_config(settings=[setting])
    (tmp_path / "c.yaml").write_text("train: {warm_start: 0123456701234567}")
    assert load_config(file=tmp_path / "c.yaml").train.warm_start == "0123456701234567"
    assert load_config(settings=["train.warm_start=1234567890123456"]).train.warm_start == "1234567890123456"


def test_an_error_repeats_no_password_and_steers_no_terminal(tmp_path):
    (tmp_path / "c.yaml").write_text("spark:\n  conf: {password: hunter2: x}")
    for source in ({"file": tmp_path / "c.yaml"}, {"settings": ["spark.conf.password:hunter2"]}):
        with pytest.raises(InputError, match=r"line 2|conf.password") as refusal:
            load_config(**source)
        assert "hunter2" not in str(refusal.value)
    Terminal(err=Console(file=(shown := io.StringIO()))).say("a\x1b[2J\nb")
    assert shown.getvalue() == "a\\x1b[2J\nb\n"
