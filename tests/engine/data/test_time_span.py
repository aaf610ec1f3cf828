"""The start and the end of a log, which stray rows must not move."""

import numpy as np
import pytest

from nextpick.data.events import DAY, NO_TIME, EventLog, now_micros
from nextpick.data.time_span import data_end, data_start

START = 15_000 * DAY
END = 15_100 * DAY


def log_of(users, times) -> EventLog:
    users = np.asarray(users, np.int64)
    return EventLog.from_rows(users, np.zeros(len(users)), np.asarray(times, np.int64))


def ordinary_rows(user_count: int, seed: int):
    users = np.repeat(np.arange(user_count), 50)
    return users, np.random.default_rng(seed).integers(START, END, len(users))


@pytest.mark.parametrize("seed", range(5))
def test_an_ordinary_log_spans_nearly_all_of_its_events(seed):
    log = log_of(*ordinary_rows(200, seed))
    assert START <= data_start(log) < START + DAY // 5
    assert END - DAY // 5 < data_end(log) < END


@pytest.mark.parametrize(("user_count", "strays"), [(1, 1), (2, 1), (9, 1), (200, 3), (5000, 15)])
def test_stray_users_move_neither_end_however_many_rows_they_have(user_count, strays):
    users, times = ordinary_rows(user_count, seed=0)
    stray_users = user_count + np.repeat(np.arange(strays), 3000)
    stray_times = np.resize([0, now_micros(), now_micros() + 900 * DAY], len(stray_users))
    log = log_of(np.append(users, stray_users), np.append(times, stray_times))
    assert START <= data_start(log) < START + 10 * DAY
    assert END - 10 * DAY < data_end(log) < END


def test_the_end_is_never_later_than_the_present():
    log = log_of(*ordinary_rows(20, seed=0))
    assert data_end(log, now=START + 50 * DAY) == START + 50 * DAY
    assert data_start(log, now=START - DAY) == START - DAY
    assert data_end(log_of([0], [now_micros() + DAY])) <= now_micros()


def test_the_only_user_sets_both_ends():
    log = log_of([3, 3, 3], [NO_TIME, START, END])
    assert (data_start(log), data_end(log)) == (START, END)


def test_the_start_is_never_after_the_end():
    log = log_of([0, 1], [START, END])
    assert (data_start(log), data_end(log)) == (START, START)


def test_users_without_times_do_not_count():
    log = log_of([0, 1, 2, 2], [NO_TIME, NO_TIME, START, END])
    assert (data_start(log), data_end(log)) == (START, END)


@pytest.mark.parametrize("users", [[], [0], [0, 1, 1]])
def test_a_log_without_times_has_no_start_or_end(users):
    log = log_of(users, [NO_TIME] * len(users))
    assert (data_start(log), data_end(log)) == (NO_TIME, NO_TIME)
