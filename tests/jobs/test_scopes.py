"""``fit`` and ``rerank`` obey a setting or refuse it by name.

Each key that they take is listed here, so a new key fails these tests until it is listed or refused.
"""

from copy import deepcopy
from functools import reduce

import pytest

from tailwise.jobs.config import Config, config_keys, load_config
from tailwise.jobs.config.scopes import check_for_reranking, check_in_memory
from tailwise.jobs.config.sources import preset_names
from tailwise.pipelines.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


def keys(**sections):
    return {f"{section}.{name}" for section, names in sections.items() for name in names.split()}


def below(*sections):
    return {key for key in config_keys() if key.startswith(tuple(f"{section}." for section in sections))}


OF_OTHER_JOBS = below("serve", "clean", "tune", "audit", "simulate", "world")
OF_A_LAKE = below("gate", "lock", "spark")
OF_FILES = keys(
    input="format encoding multiline separator header damage max_line_length removed",
    items="encoding separator names",
    users="encoding separator names",
)
OF_IMPRESSIONS = keys(input="rank propensity", propensity="exposure position_decay", evaluate="precision")
OF_OTHER_SPLITS = keys(split="per_item validation_files test_files later seed")
NO_BEARING_IN_MEMORY = OF_OTHER_JOBS | OF_A_LAKE | OF_FILES | OF_IMPRESSIONS

OBEYED_BY_ALL = {"seed", "exclude_seen", "placements", "ray.cpus"} | keys(
    input="user item time rating label sequence event_type weight basket time_unit missing_ids max_rejected earliest "
    "latest time_format clock whole_ids max_id_length list_separator list_columns",
    items="id kinds text_model",
    users="id kinds",
    filter="min_rating min_weight event_types max_user_events repeats min_user_events min_item_events iterate",
    worth="by_type scale",
    shards="events at_least",
    propensity="positive_exponent negative_exponent positive_floor negative_floor ips_cap_quantile ips_exponent",
    train="device catalogue shuffle_shards",
    evaluate="ks negatives weight_floor weight_exponent validation_in_history new_users targets average head_share "
    "tail_share user_share",
    recommend="k fallback explore explore_rare min_exposure max_exposure floors caps exact_up_to recall",
    rules="available most_per visible repeats diversity value value_weight",
)
OF_THE_SEARCH = keys(auto="minutes sample_events search_again")
OBEYED_BY_FIT = (below("model") - {"model.given.scores"}) | keys(
    split="kind validation_share test_share validation_from test_from hold_out",
    auto="reranker",
    train="epochs patience batch_size learning_rate decay_patience betas weight_decay precision updates refit guard "
    "validation_share select.metric select.k select.candidates select.weighting deterministic compiled "
    "live_hours",
    recommend="similar",
)
OBEYED_BY_RERANK = below("model.penalty", "model.allocation", "model.xquad", "model.centring", "model.quality") | keys(
    model="plugins",
    rerank="user item score strength",
    compare="rule methods seeds accuracy.metric accuracy.k accuracy.candidates accuracy.weighting budget bias "
    "least_gain",
)
OBEYED_BY_A_LAKE = below("popularity", "traffic", "track") | keys(
    input="list_id",
    train="evidence",
    recommend="users allow block",
    ray="address",
)
NAMES = {"backbone": "mf", "method": "none", "loss": "bpr", "reranker": "penalty", "kind": "time"}


def with_another(key):
    """Give a config in which only this key differs. It is not validated, so any value will do."""
    config, (*path, name) = deepcopy(Config()), key.split(".")
    section = reduce(getattr, path, config)
    own = getattr(section, name)
    other = {bool: not own, str: NAMES.get(name, "other"), tuple: (7,), dict: {"other": 7}}.get(type(own), 7)
    object.__setattr__(section, name, "allocation" if key == "auto.reranker" else other)
    assert getattr(section, name) != own, key
    return config


def taken(*checks):
    """Give the keys that pass the checks. Each of the others must be named."""
    found = set()
    for key in config_keys():
        try:
            for check in checks:
                check(with_another(key))
            found.add(key)
        except InputError as error:
            found |= set() if key in str(error) else {f"{key}, refused without its name"}
    return found


def in_memory(config):
    check_in_memory(config, "fit", "run(frame)")


def test_fit_takes_only_the_keys_that_it_obeys_or_that_have_no_bearing():
    no_bearing = NO_BEARING_IN_MEMORY | OF_OTHER_SPLITS | below("compare", "rerank")
    assert taken(in_memory) == OBEYED_BY_ALL | OBEYED_BY_FIT | OF_THE_SEARCH | no_bearing


def test_so_does_rerank_in_memory_and_in_a_lake():
    both = OBEYED_BY_ALL | OBEYED_BY_RERANK | OF_THE_SEARCH | NO_BEARING_IN_MEMORY
    assert taken(check_for_reranking, in_memory) == both
    assert taken(check_for_reranking) == both | OBEYED_BY_A_LAKE


def test_fit_takes_a_config_that_turns_warm_starts_off():
    in_memory(load_config(settings=["train.warm_start=false"]))
    with pytest.raises(InputError, match="warm_start"):
        in_memory(load_config(settings=["train.warm_start=true"]))


def test_the_keys_of_a_rule_need_that_rule():
    check_for_reranking(load_config(settings=["compare.rule=likes", "compare.guard=0.2"]))
    with pytest.raises(InputError, match=r"compare\.budget would need compare\.rule=least_bias"):
        check_for_reranking(load_config(settings=["compare.rule=likes", "compare.budget=0.2"]))


def test_fit_takes_every_preset_whose_split_it_can_make():
    presets = [load_config(name) for name in preset_names()]
    usable = [config for config in presets if config.split.kind in ("auto", "time", "leave_one_out")]
    assert len(usable) >= 5
    for config in usable:
        in_memory(config)
