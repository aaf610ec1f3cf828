"""A NEXTPICK_* variable changes only its own key."""

import copy
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick.settings_loader import load_settings
from nextpick.stages.workspace import RunPlan, open_workspace

CONFIG = """
[events]
value = "rating"
threshold = 4
types.view = {weight = 1}
types.AddToCart = {weight = 3, seen_days = 2}
types.filter = {weight = 0.5, seen_days = 1}

[catalogue]
ignore = ["POST"]
attributes = {UnitPrice = "number"}

[scenarios.home]
k = 20
exclude = ["gift-card"]
filter = {UnitPrice = {"$lt" = 20, "$gt" = 1}, Code = "7"}
caps = {Brand = 2, colour = 3}

[scenarios.Product-Page]
k = 4
fields = ["title"]

[experiments.Spring]
scenarios = ["home"]
variants.control = {}
variants.Short = {k = 3, filter = {Code = "8"}}
"""
CHANGES = [
    ("SCENARIOS__HOME__K", "5", "scenarios.home.k", 5),
    ("SCENARIOS__PRODUCT_PAGE__K", "6", "scenarios.Product-Page.k", 6),
    ("SCENARIOS__HOME__EXCLUDE", '["A", "b"]', "scenarios.home.exclude", ["A", "b"]),
    ("SCENARIOS__HOME__CAPS__BRAND", "1", "scenarios.home.caps.Brand", 1),
    ("SCENARIOS__HOME__FILTER__CODE", "9", "scenarios.home.filter.Code", "9"),
    ("SCENARIOS__HOME__FILTER__UNITPRICE__$LT", "9", "scenarios.home.filter.UnitPrice.$lt", 9),
    ("SCENARIOS__CART", '{"k": 2}', "scenarios.cart", {"k": 2}),
    ("SCENARIOS", '{"home": {"seen": "allow"}}', "scenarios.home.seen", "allow"),
    ("EVENTS__TYPES__VIEW__WEIGHT", "2", "events.types.view.weight", 2),
    ("EVENTS__TYPES__ADDTOCART__WEIGHT", "7", "events.types.AddToCart.weight", 7),
    ("EVENTS__TYPES__FILTER", '{"weight": 0}', "events.types.filter.weight", 0),
    ("EVENTS__THRESHOLD", "3", "events.threshold", 3),
    ("EVENTS__SEEN_DAYS", "30", "events.seen_days", 30),
    ("CATALOGUE__ONLY_LISTED", "true", "catalogue.only_listed", True),
    ("EXPERIMENTS__SPRING__VARIANTS__SHORT__K", "2", "experiments.Spring.variants.Short.k", 2),
    (
        "EXPERIMENTS__SPRING__VARIANTS__SHORT__FILTER",
        '{"Brand": "x"}',
        "experiments.Spring.variants.Short.filter",
        {"Brand": "x"},
    ),
]
VALUES = tomllib.loads(CONFIG)
TRAINED_WITH = SiteRules(events=VALUES["events"], catalogue=VALUES["catalogue"])


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "nextpick.toml"
    path.write_text(CONFIG)
    return path


def edited_by_hand(changes):
    values = copy.deepcopy(VALUES)
    for _, _, path, value in changes:
        *parents, key = path.split(".")
        table = values
        for parent in parents:
            table = table[parent]
        table[key] = value
    return Settings(**values)


def as_each_process_has_them(settings, folder):
    """Give the settings as the command, a worker and a stage have them."""
    in_worker = Settings.model_validate_json(settings.model_dump_json(exclude_unset=True))
    with open_workspace(folder) as workspace:
        workspace.initialise(RunPlan(settings=settings))
        return settings, in_worker, workspace.plan.settings


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change[0])
def test_a_variable_changes_only_its_own_key(config, monkeypatch, change):
    expected = edited_by_hand([change])
    monkeypatch.setenv(f"NEXTPICK_{change[0]}", change[1])
    assert load_settings(config) == expected


@given(changes=st.lists(st.sampled_from(CHANGES), unique_by=lambda change: change[0]))
def test_any_variables_together_reach_workers_and_stages(config, changes):
    expected = edited_by_hand(changes)
    with pytest.MonkeyPatch.context() as patch:
        for name, text, _, _ in changes:
            patch.setenv(f"NEXTPICK_{name}", text)
        loaded, in_worker, in_stage = as_each_process_has_them(load_settings(config), config.parent)
        assert loaded == in_worker == expected
        assert (in_stage.scenarios, in_stage.rules()) == (expected.scenarios, expected.rules())
        for settings in as_each_process_has_them(
            load_settings_for_rules(patch, changes), config.parent
        ):
            assert settings.rules(TRAINED_WITH) == expected.rules()


def load_settings_for_rules(patch, changes):
    """With no file, and only the variables of the sections that a version remembers."""
    for name, *_ in changes:
        if not name.startswith(("EVENTS", "CATALOGUE")):
            patch.delenv(f"NEXTPICK_{name}")
    return load_settings()


def test_a_variable_changes_one_key_of_what_a_version_remembers(monkeypatch):
    monkeypatch.setenv("NEXTPICK_EVENTS__SEEN_DAYS", "30")
    rules = load_settings().rules(TRAINED_WITH)
    assert rules.events == TRAINED_WITH.events.model_copy(update={"seen_days": 30})
    assert rules.catalogue == TRAINED_WITH.catalogue


def test_a_section_in_the_file_replaces_what_a_version_remembers(tmp_path, monkeypatch):
    config = tmp_path / "nextpick.toml"
    config.write_text("[events]\n")
    monkeypatch.setenv("NEXTPICK_EVENTS__SEEN_DAYS", "30")
    expected = SiteRules(events={"seen_days": 30}, catalogue=TRAINED_WITH.catalogue)
    assert load_settings(config).rules(TRAINED_WITH) == expected


def test_a_filter_is_replaced_whole_and_a_deeper_variable_wins(config, monkeypatch):
    monkeypatch.setenv("NEXTPICK_SCENARIOS__HOME__K", "5")
    monkeypatch.setenv("NEXTPICK_SCENARIOS__HOME", '{"k": 6, "filter": {"UnitPrice": {"$gt": 50}}}')
    home = load_settings(config).scenarios["home"]
    assert (home.k, home.filter, home.exclude) == (5, {"UnitPrice": {"$gt": 50}}, ("gift-card",))


def test_a_name_that_could_mean_two_is_refused_unless_spelled_exactly(tmp_path, monkeypatch):
    config = tmp_path / "nextpick.toml"
    config.write_text("[scenarios.my-page]\n[scenarios.My_Page]\n")
    monkeypatch.setenv("NEXTPICK_SCENARIOS__My_Page__K", "5")
    assert [scenario.k for scenario in load_settings(config).scenarios.values()] == [None, 5]
    monkeypatch.setenv("NEXTPICK_SCENARIOS__MY_PAGE__K", "5")
    with pytest.raises(InputError, match="could mean my-page or My_Page"):
        load_settings(config)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("EVENTS__SEEN_DAY", "3", "events.seen_day: there is no such setting"),
        ("EVENTS__SEEN_DAYS", "-3", "events.seen_days"),
        ("EVENTS", "rating", "events: "),
        ("SCENARIOS__HOME__EXCLUDE", "[unquoted]", "scenarios.home.exclude"),
        ("SASREC__LAYER", "3", "sasrec.layer: there is no such setting"),
    ],
)
def test_a_wrong_variable_is_refused_with_its_key(monkeypatch, name, text, message):
    monkeypatch.setenv(f"NEXTPICK_{name}", text)
    with pytest.raises(InputError, match=message):
        load_settings()


def test_a_variable_that_does_not_suit_the_inherited_section_is_refused(monkeypatch):
    monkeypatch.setenv("NEXTPICK_EVENTS__VALUE", "quantity")
    with pytest.raises(InputError, match=r"events: .* go together"):
        load_settings().rules(TRAINED_WITH)
