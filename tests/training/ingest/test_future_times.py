"""Rows that are dated after the present."""

import time

import pytest

from nextpick.errors import InputError

DAY = 86_400


def rows(users, when, per_user=1):
    return "".join(f"{user},{n},{when}\n" for user in users for n in range(per_user))


def ahead(days):
    return int(time.time() + days * DAY)


ORDINARY = "user,item,time\n" + rows(range(20), "2024-01-05T09:00:00Z", 5)


@pytest.mark.parametrize("count", [15, 500])
def test_one_user_s_far_future_rows_are_skipped_and_counted(read, count):
    result = read(ORDINARY + rows(["stray"], "2099-01-01", count))
    assert result.summary["skipped"] == {"future time": count}
    assert (result.summary["users"], result.summary["last"]) == (20, "2024-01-05T09:00:00Z")
    assert "'2099-01-01'. That is over 7 days ahead" in result.warnings


def test_rows_up_to_seven_days_ahead_are_kept(read):
    result = read(ORDINARY + rows("a", ahead(0.1)) + rows("b", ahead(6.9)) + rows("c", ahead(7.1)))
    assert (result.summary["events"], result.summary["skipped"]) == (102, {"future time": 1})
    assert "2 events lie ahead of this machine's clock" in result.warnings


def test_a_file_that_is_mostly_ahead_is_refused(read):
    with pytest.raises(InputError, match=r"150 of 250 rows lie in the future.*clock.*their unit"):
        read(ORDINARY + rows(range(30), ahead(30), 5))
