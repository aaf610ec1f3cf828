import json
import random
import re

import pytest

from nextpick.registry.registry import Registry
from tests.faults.test_crashes import kill_in_stage
from tests.support import shop
from tests.support.commands import invoke_json
from tests.support.load import FULL, sized
from tests.support.processes import nextpick


def shuffled():
    users, items, times = zip(*shop.events(), strict=True)
    return list(zip(users, random.Random(0).sample(items, len(items)), times, strict=True))


def a_tenth():
    return shop.events()[: len(shop.events()) // 10]


def continued():
    """The shop's events, and each user's next after all of those."""
    end = max(time for *_, time in shop.events())
    last = {user: item for user, item, _ in shop.events()}
    return shop.events() + [
        (user, shop.item_id(shop.aisle_of(item), int(item[3:]) + 1), end + 60 + place)
        for place, (user, item) in enumerate(last.items())
    ]


def poisoned():
    """Nothing is missing, but a crawler has come that strides through each aisle."""
    rng = random.Random(0)
    return continued() + [
        (f"bot{n}", shop.item_id(n % shop.AISLES, place + stride * step), shop.START + step)
        for n in range(3000)
        for place, stride in [(rng.randrange(shop.AISLE_LENGTH), rng.choice([7, 11, 13, 17]))]
        for step in range(10)
    ]


def train(home, rows, *flags, status=0):
    files = shop.write_files(home, rows)
    flags = "--home", home, "--steps", 40, "--json", *flags
    # The ranker learns from real users' latest events, and would see through the crawler.
    done = nextpick("train", *files, *flags, status=status, NEXTPICK_RANKER="false")
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (poisoned, "scores worse"),
        *sized([], [(shuffled, "pairs in this period are missing"), (a_tenth, "shrank by 90%")]),
    ],
)
def test_a_bad_version_is_refused_with_the_reason_and_both_scores(home, rows, reason):
    live = Registry(str(home / "models")).live_version()
    if FULL and rows is poisoned:  # No other run reaches this stage.
        command = ["train", *shop.write_files(home, rows()), "--home", home, "--steps", 40]
        kill_in_stage(command, "compare", "level", home, NEXTPICK_RANKER="false")
    result, said = train(home, rows(), status=3)
    assert reason in said
    own = "none" if rows is a_tenth else r"\d\.\d{4}"  # Too few are left to validate on.
    assert re.search(rf"is {own},? and the live version's is \d\.\d{{4}}", said)
    assert "--force" in said
    assert (result["promoted"], result["gate"]["verdict"]) == (False, "refused")
    listed = invoke_json("models", "list", "--home", home)
    assert (listed["live"], listed["versions"][-1]["gate"]) == (live, result["gate"])
    if rows is poisoned:
        assert result["gate"]["levelled"]
        assert result["gate"]["overlap"] > 0.5


@pytest.mark.parametrize(
    ("rows", "flags", "verdict"),
    [(continued, [], "passed"), *sized([], [(a_tenth, ["--force"], "forced")])],
)
def test_a_sound_or_forced_version_goes_live(home, rows, flags, verdict):
    result, _ = train(home, rows(), *flags)
    assert (result["promoted"], result["gate"]["verdict"]) == (True, verdict)
    assert ("comparison" in result["gate"]) == (rows is continued)
