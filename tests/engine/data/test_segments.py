"""Segments and the removal of rare values, against a reference that counts with sets."""

from collections import defaultdict

import numpy as np
import pytest

from nextpick.data.events import EventLog
from nextpick.data.segments import ContextNumbering, Segments, context_pairs, without_rare_values


def log_of(users, contexts):
    numbering = ContextNumbering()
    extras = {"contexts": np.array([numbering.code(context) for context in contexts], np.int32)}
    items = np.zeros(len(users), np.int32)
    return EventLog.from_rows(np.array(users), items, None, extras, (), tuple(numbering.contexts))


def random_log(seed):
    """Some values are common and some rare. The later seeds have more than 63 common ones."""
    rng = np.random.default_rng(seed)
    count = 100 + 600 * seed
    contexts = [
        context_pairs({name: str(rng.geometric(0.1)) for name in "abc" if rng.random() < 0.7})
        for _ in range(count)
    ]
    log = log_of(rng.integers(count // 4, size=count), contexts)
    return log.filter(rng.random(count) < 0.8)


def contexts_of(log):
    return [log.event_context(event) for event in range(len(log))]


def common_values(log):
    users_by_pair = defaultdict(set)
    for user, context in zip(log.users, contexts_of(log), strict=True):
        for pair in context:
            users_by_pair[pair].add(user)
    ranked = sorted((-len(users), pair) for pair, users in users_by_pair.items())
    return [pair for negative_size, pair in ranked if negative_size <= -10]


@pytest.mark.parametrize("seed", range(6))
def test_segments_are_the_values_with_the_most_users(seed):
    log = random_log(seed)
    expected = common_values(log)[:63]
    segments = Segments.from_log(log)
    assert list(segments.pairs) == expected
    assert segments.event_bits(log).tolist() == [
        sum(1 << expected.index(pair) for pair in context if pair in expected)
        for context in contexts_of(log)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_removing_rare_values_keeps_every_other_and_no_unused_context(seed):
    log = random_log(seed)
    common = set(common_values(log))
    expected = [tuple(pair for pair in context if pair in common) for context in contexts_of(log)]
    cleaned = without_rare_values(log)
    assert contexts_of(cleaned) == expected
    assert sorted(cleaned.contexts) == sorted(set(expected) - {()})


def test_one_busy_user_makes_no_segment():
    log = log_of([0] * 50 + list(range(1, 9)), [(("country", "de"),)] * 58)
    assert not Segments.from_log(log)


def test_contexts_and_segments_are_read_as_they_were_saved(tmp_path):
    log = random_log(1)
    log.save(tmp_path)
    assert contexts_of(EventLog.load(tmp_path)) == contexts_of(log)
    file = tmp_path / "segments.json"
    assert Segments.load(file) == Segments()
    Segments.from_log(log).save(file)
    assert Segments.load(file) == Segments.from_log(log)


def test_case_spaces_order_and_blank_values_make_no_difference():
    spelled = context_pairs({"Street ": " STRAßE", "device": " ", "Country": "DE"})
    assert spelled == (("country", "de"), ("street", "strasse"))
