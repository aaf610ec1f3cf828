"""What all the built-in scenarios have in common."""

import csv
import tarfile

import pytest

from nextpick import load
from nextpick.config.rules import BUILT_IN_SOURCES
from nextpick.config.settings import Settings
from nextpick.errors import InputError, ParameterError
from nextpick.recommender.sources import best_sellers
from nextpick.runtime.router import ExperimentRouter
from nextpick.runtime.warmup import warm_up
from nextpick.schemas.requests import Query
from nextpick.settings_loader import load_settings
from nextpick.util.batching import run_one
from tests.lasting.specimen import SPECIMENS
from tests.support import shop
from tests.support.commands import invoke
from tests.support.processes import Service
from tests.support.views import ids_in

ITEMS = [shop.item_id(aisle, place) for aisle in range(3) for place in range(4)]


@pytest.mark.parametrize("name", BUILT_IN_SOURCES)
def test_every_rule_of_a_page_applies(open_site, name):
    rules = {"source": name, "caps": {"aisle": 1}, "pins": [{"item": "a5-new", "position": 2}]}
    site = open_site(scenarios={"ruled": rules})
    site.send(*({"user": user, "item": item} for user in ("me", "b", "c") for item in ITEMS))
    asked = {"scenario": name, "user": "me"}
    whole = site.recommend(**asked, k=8, explain=True)
    listed = ids_in(whole)
    assert [item.why.ranks for item in whole.items] == [{name: rank} for rank in range(1, 9)]

    first = site.recommend(**asked, k=3)
    assert ids_in(first) + site.ids(**asked, k=5, cursor=first.next_cursor) == listed
    assert {shop.aisle_of(item) for item in site.ids(**asked, filter={"aisle": "aisle1"})} == {1}
    assert [site.stage(item, **asked, k=3) for item in listed[2:4]] == ["listed", "ranking"]

    ruled = site.ids(scenario="ruled", user="me")
    assert ruled[1] == "a5-new"
    assert len(set(map(shop.aisle_of, ruled))) == len(ruled) >= 4

    site.patch({"id": listed[0], "hidden": True})
    site.send({"user": "me", "item": listed[1], "type": "dislike"})
    remaining = site.ids(**asked, exclude=[listed[2]])
    assert remaining
    assert not set(remaining) & set(listed[:3])


def test_a_section_changes_only_its_own_keys(open_site):
    plain = open_site().ids(scenario="best_sellers")
    site = open_site(scenarios={"best_sellers": {"k": 3, "exclude": plain[:1]}})
    assert site.ids(scenario="best_sellers") == plain[1:4]
    in_worker = Settings.model_validate_json(site.settings.model_dump_json(exclude_unset=True))
    assert in_worker.scenarios == site.settings.scenarios
    with pytest.raises(ParameterError, match=r"Choose from best_sellers, recently_viewed"):
        site.ids(scenario="bestsellers")


@pytest.mark.parametrize(
    "section",
    [{"paths": ["ibcf"]}, {"fallbacks": ["trending"]}, {"new_share": 0.5}, {"source": "models"}],
)
def test_a_section_that_names_its_own_sources_replaces_the_built_in(open_site, caplog, section):
    site = open_site(scenarios={"trending": section, "other": section})
    assert site.ids(scenario="trending", user="u1") == site.ids(scenario="other", user="u1")
    assert ("replaces the built-in" in caplog.text) == ("source" not in section)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenarios.s = { source = 'magic' }", r"scenarios\.s\.source"),
        ("scenarios.s = { source = 'trending', paths = ['ibcf'] }", "paths needs source"),
        ("scenarios.s = { source = 'buy_again', fallbacks = ['popular'] }", "user's own items"),
        ("scenarios.s = { rank_by = 'units' }", r"s\.rank_by needs source"),
        ("scenarios.best_sellers = { price = 'aisle' }", "A price must be a number"),
        ("scenarios.s = { diversity = 2 }", r"scenarios\.s\.diversity"),
        ("scenarios.s = { diversity = 0.5, diversity_by = 'x' }", r"scenarios\.s\.diversity_by"),
    ],
)
def test_a_wrong_section_stops_start_up(open_site, tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        open_site(scenarios=load_settings(tmp_path / "config.toml").scenarios)


def test_only_an_experiment_that_names_a_built_in_scenario_covers_it(open_site):
    experiments = {
        "row": {"scenarios": ["best_sellers"], "variants": {"a": {}, "b": {"source": "models"}}},
        "rest": {"variants": {"a": {}, "b": {"paths": ["ibcf"]}}},
    }
    site = open_site(experiments=experiments)
    router = ExperimentRouter(site.runtime)

    def ask(scenario, **query):
        return run_one(router.answer(Query(user="u1", scenario=scenario, **query)))

    assert ids_in(ask("best_sellers", variant="a")) == site.ids(scenario="best_sellers")
    assert ids_in(ask("best_sellers", variant="b")) == site.ids(user="u1")
    assert [ask(name).experiment for name in (None, "buy_again")] == ["rest", None]


def test_after_warming_up_no_request_reads_the_log(open_site, monkeypatch):
    variants = {"a": {}, "b": {"rank_by": "units"}}
    site = open_site(experiments={"e": {"scenarios": ["best_sellers"], "variants": variants}})
    warm_up(site.runtime.state)
    monkeypatch.setattr(best_sellers, "iter_version_events", None)
    site.put({"id": "changes the state"})
    query = Query(user="u1", scenario="best_sellers", variant="b")
    assert run_one(ExperimentRouter(site.runtime).answer(query)).items


def test_a_worker_keeps_no_array_of_every_event_s_user(site):
    warm_up(site.runtime.state)
    assert "users" not in vars(site.runtime.state.version.data.events)


def test_a_mailing_has_each_user_s_own_purchases(home, tmp_path):
    out = tmp_path / "again.csv"
    invoke("recommend", "--home", home, "--all", "--scenario", "buy_again", "-k", 50, "--out", out)
    with out.open() as file:
        pairs = {(row["user"], row["item"]) for row in csv.DictReader(file)}
    assert pairs == {(user, item) for user, item, _ in shop.events()}


def test_they_serve_a_version_of_the_first_format(tmp_path):
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with load(tmp_path, config=tmp_path / "config.toml") as model:
        for name in BUILT_IN_SOURCES:
            assert model.recommend("u4", scenario=name).items[0].paths == [name]


@pytest.mark.slow
def test_the_service_and_its_console_offer_them(home):
    (home / "config.toml").write_text("scenarios.best_sellers = { rotate_after = 1 }")
    with Service("--home", home, "--config", home / "config.toml") as service:
        listed = service.http.get("/console/api/site").json()["scenarios"]
        assert {scenario["name"] for scenario in listed} == {None, *BUILT_IN_SOURCES}
        for name in BUILT_IN_SOURCES:
            answer = service.http.get("/recommend", params={"user": "u1", "scenario": name}).json()
            assert (answer["items"][0]["paths"], answer["degraded"]) == ([name], [])
