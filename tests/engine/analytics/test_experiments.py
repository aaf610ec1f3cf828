import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

from nextpick import InputError
from nextpick.analytics import reports
from nextpick.analytics.statistics import estimate_ratio
from nextpick.config.experiments import Assignment, Experiment
from nextpick.data.events import DAY, to_iso
from nextpick.data.ids import stable_hash
from nextpick.registry.registry import Registry
from nextpick.runtime.users import merge_users
from nextpick.schemas.requests import SimilarQuery
from nextpick.settings_loader import load_settings
from tests.support.load import publish_copy

HOME = {"home": {"k": 3, "fields": ["aisle"]}, "side": {}}
VARIANTS = {"new": {"k": 2}, "control": {"paths": ["popular"]}}


def make_assignment(name="e", **weights):
    return Assignment(name, Experiment(variants={v: {"weight": w} for v, w in weights.items()}))


def test_assignment_follows_the_weights_and_is_the_same_for_good():
    user_hashes = [stable_hash(f"u{n}") for n in range(10_000)]
    one = make_assignment(a=9, b=1)
    other = make_assignment("other", a=1, b=1)
    pairs = Counter(
        (one.assign_variant(user_hash), other.assign_variant(user_hash))
        for user_hash in user_hashes
    )
    assert [pairs[a, b] for a in "ab" for b in "ab"] == pytest.approx(
        [4500] * 2 + [500] * 2, abs=99
    )
    assert "".join(map(other.assign_variant, user_hashes[:20])) == "aabaabbbbaabaaaabbaa"
    assert (one.key, make_assignment(b=10, a=90).key) == ("e:7abe9f38", "e:7abe9f38")
    assert make_assignment(a=1, b=1).key != one.key


def test_a_variant_changes_only_its_own_keys_of_its_own_scenario(open_site):
    site = open_site(
        scenarios=HOME, experiments={"e": {"scenarios": ["home"], "variants": VARIANTS}}
    )
    served = [site.show(user=f"u{n}", scenario="home") for n in range(9)]
    answers = {answer.variant: answer for answer in served}
    assert [item.paths for item in answers["control"].items] == [["popular"]] * 3
    assert [list(item.attributes) for item in answers["new"].items] == [["aisle"]] * 2
    assert site.show(SimilarQuery, user="u1", item=["a1-1"], scenario="home").experiment == "e"
    for outside in ({"scenario": "side"}, {"scenario": None}, {"user": None}, {"paths": ["mf"]}):
        assert site.show(**{"user": "u1", "scenario": "home"} | outside).variant is None
    assert site.show(user="previewer", scenario="home", variant="new").variant == "new"
    assert sum(variant.users for variant in site.experiment("e").variants) == 9
    with pytest.raises(InputError, match="This request has: new, control"):
        site.show(scenario="home", variant="old")


def test_a_variant_serves_its_version_or_else_suspends_the_experiment(open_site, home):
    registry = Registry(str(home / "models"))
    live = registry.live_version()
    other = publish_copy(registry)

    def site_with(version):
        variants = {"old": {}, "new": {"version": version}}
        return open_site(
            registry=str(registry.backend.local_root), experiments={"e": {"variants": variants}}
        )

    site = site_with(other)
    broken = site_with("gone")
    answers = [site.show(user=n) for n in range(9)]
    served = {(answer.variant, answer.model) for answer in answers}
    assert served == {("old", live), ("new", other)}
    assert site.show(SimilarQuery, user="u1", item=["a1-1"]).variant is None
    assert {broken.show(user=n).variant for n in range(9)} == {None}
    assert "no version 'gone'" in broken.router.suspended["e"]


@pytest.mark.slow
def test_sums_kept_by_several_workers_give_each_user_s_own_totals(open_site):
    sites = [open_site(experiments={"e": {"variants": VARIANTS}}) for _ in range(2)]
    rng = random.Random(0)
    totals = defaultdict(lambda: np.zeros(3))
    now = sites[0].now
    for turn in range(150):
        site = rng.choice(sites)
        user = f"u{rng.randrange(40)}"
        site.now = now + turn * DAY // 100
        answer = site.show(user=user)
        clicked = rng.random() < 0.5
        value = rng.choice([0, 0, 7.5])
        click_events = [{"user": user, "item": answer.items[0].id}] if clicked else []
        site.send(*click_events)
        site.send({"user": user, "item": "never shown", "type": "purchase", "value": value})
        site.recorder.flush(delay=0)
        totals[answer.variant, user] += len(answer.items), clicked, value
    for variant in sites[0].experiment("e").variants:
        shown, clicks, value = np.array([t for (v, _), t in totals.items() if v == variant.name]).T
        assert (variant.users, variant.value_per_user) == (len(shown), value.mean())
        assert variant.click_rate == clicks.sum() / shown.sum()
        by_day = reports._cumulative_moments_by_day(
            site.router.assignments["e"], site.impression_store
        )
        *_, moments = by_day.values()
        expected = ((clicks - variant.click_rate * shown) ** 2).sum() / shown.sum() ** 2
        assert estimate_ratio(moments[variant.name], "click_rate").variance == pytest.approx(
            expected
        )
        assert len(variant.history) in ((2, 3) if variant.name == "new" else (0,))


def test_an_order_counts_once_for_a_visitor_who_has_signed_in(open_site):
    site = open_site(experiments={"e": {"variants": VARIANTS}})
    for cookie in ("phone", "laptop"):
        site.show(user=cookie)
        merge_users(site.runtime, cookie, "account")
    order = {"item": "x", "type": "buy", "value": 30}
    site.send(order | {"user": "account"}, order | {"user": "took no part"})
    site.send(order | {"user": "account", "time": to_iso(site.now - 5 * 10**6)})
    assert sum(variant.value for variant in site.experiment("e").variants) == 30
    ordered = to_iso(site.now)
    site.now += 3 * DAY
    site.send(order | {"user": "account", "time": ordered}, order | {"user": "account"})
    assert sum(variant.value for variant in site.experiment("e").variants) == 90


def test_dropped_lists_are_warned_of(open_site):
    site = open_site(experiments={"e": {"variants": VARIANTS}}, impressions={"max_per_day": 1})
    site.show(user="u1")
    site.show(user="u2")
    assert site.experiment("e").warnings == [reports.DROPPED_LISTS_WARNING]


@pytest.mark.slow
def test_the_result_is_told_in_words_and_an_uneven_split_is_warned_of(open_site):
    variants = {"control": {"k": 1, "paths": ["popular"]}, "new": {"k": 1, "paths": ["popular"]}}
    site = open_site(experiments={"e": {"variants": variants}})
    assert "too little data" in site.experiment("e").summary
    answers = [site.show(user=n) for n in range(1500)]
    clicking = [a for a in answers if a.variant == "control" or int(a.user) % 3 == 0]
    site.send(*({"user": a.user, "item": a.items[0].id} for a in clicking))
    result = site.experiment("e")
    assert re.match(r"new does worse than control: the change in click rate is -6", result.summary)
    assert result.warnings == []
    for user in range(1500, 2500):
        if site.router.assignments["e"].assign_variant(stable_hash(str(user))) == "new":
            site.show(user=user)
    assert site.experiment("e").warnings == [reports.SAMPLE_RATIO_WARNING]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.variants = { x = {} }", "at least 2"),
        ("a = { scenarios = ['no'], variants = { x = {}, y = {} } }", "no scenario 'no'"),
        ("a.variants = { x = {}, y = {} }\nb.variants = { x = {}, y = {} }", "same requests"),
        ("a.variants = { x = {}, y = { path = 1 } }", "y.path: there is no such setting"),
    ],
)
def test_a_wrong_experiment_is_refused_with_its_key(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(f"[experiments]\n{text}")
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "config.toml")
