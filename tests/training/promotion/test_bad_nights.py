"""One odd export must not keep sound ones out, and a broken one must not pass by repetition."""

import random

import pytest

from nextpick.registry.registry import Registry
from nextpick.runtime.users import erase_user
from tests.support import shop

pytestmark = pytest.mark.slow

DAY = 86_400


@pytest.fixture
def goes_live(tmp_path, quick_train):
    """Trains on rows in a home that keeps one version, and says whether they went live."""

    def goes_live(rows, **settings):
        header = ["user", "item", "timestamp", "event"][: len(rows[0])]
        export = shop.write_csv(tmp_path / "export.csv", header, rows)
        settings = {"keep_versions": 1, "force": False} | settings
        return quick_train(export, home=tmp_path, **settings)["promoted"]

    return goes_live


def days(first, last, users=20, peak=(), prefix="u"):
    """A shop's events on these days, with five times as many users on the days of a peak."""
    rows = []
    for day in range(first, last):
        rng = random.Random(day)
        for user in range(users * (5 if day in peak else 1)):
            aisle = rng.randrange(shop.AISLES)
            position = rng.randrange(shop.AISLE_LENGTH)
            start = shop.START + day * DAY + rng.randrange(DAY)
            rows += [
                (f"{prefix}{user}-{day}", shop.item_id(aisle, position + step), start + 600 * step)
                for step in range(5)
            ]
    return rows


def crawler(ids, events, day):
    rng = random.Random(0)
    return [
        (f"bot{n % ids}", f"page{rng.randrange(5000)}", shop.START + day * DAY + n)
        for n in range(events)
    ]


def test_the_run_after_an_erased_crawler_goes_live(goes_live, open_site):
    assert goes_live(days(0, 20))
    assert goes_live(days(0, 20) + crawler(1, 1000, day=19))
    erase_user(open_site(registry=None).runtime, "bot0")
    assert goes_live(days(0, 20) + crawler(1, 1000, day=19))


@pytest.mark.parametrize("ids", [1, 3000])
@pytest.mark.parametrize("columns", [2, 3])
def test_the_run_that_filters_a_crawler_out_goes_live(goes_live, ids, columns):
    bots = crawler(ids, 6000, day=20)
    exports = [days(0, 20), days(0, 21) + bots, days(0, 22) + bots, days(0, 23)]
    assert all(goes_live([row[:columns] for row in rows]) for rows in exports)


def test_the_run_after_an_export_written_twice_goes_live(goes_live):
    assert all(map(goes_live, [days(0, 20) * 2, days(0, 21)]))


@pytest.mark.parametrize("moved", [7, 20, 40])
def test_a_window_that_has_moved_past_a_peak_goes_live(goes_live, moved):
    assert goes_live(days(0, 20, peak=range(7)))
    assert goes_live(days(moved, 20 + moved))


@pytest.mark.parametrize("name", ["first half", "last half", "random tenth"])
def test_a_cut_export_of_a_later_period_is_no_quiet_season(goes_live, name):
    assert goes_live(days(0, 20))
    assert not goes_live(BROKEN_EXPORTS[name](days(30, 50, users=60 if "tenth" in name else 20)))


def test_a_window_without_times_that_has_moved_on_goes_live(goes_live):
    assert goes_live([row[:2] for row in by_time(days(0, 20))])
    assert goes_live([row[:2] for row in by_time(days(10, 30))])


def test_a_change_in_what_counts_as_a_positive_goes_live(goes_live):
    rows = [(*row, "buy" if n % 5 < 2 else "view") for n, row in enumerate(days(0, 20))]
    assert goes_live(rows)
    assert goes_live(rows, events={"types": {"view": {"weight": 0}}})
    assert goes_live(rows)
    ignored = [item for item, *_ in shop.items() if shop.aisle_of(item) < 4]
    assert goes_live(rows, catalogue={"ignore": ignored})


def by_time(rows):
    return sorted(rows, key=lambda row: row[2])


def scrambled(rows):
    items = random.Random(len(rows)).sample([row[1] for row in rows], len(rows))
    return [(user, item, time) for (user, _, time), item in zip(rows, items, strict=True)]


BROKEN_EXPORTS = {
    "first tenth": lambda rows: by_time(rows)[: len(rows) // 10],
    "first half": lambda rows: by_time(rows)[: len(rows) // 2],
    "last tenth": lambda rows: by_time(rows)[-len(rows) // 10 :],
    "last half": lambda rows: by_time(rows)[-len(rows) // 2 :],
    "random tenth": lambda rows: random.Random(0).sample(rows, len(rows) // 10),
    "cut by user": lambda rows: sorted(rows)[: len(rows) // 2],
    "scrambled": scrambled,
}


@pytest.mark.parametrize("columns", [2, 3])
def test_a_broken_export_is_refused_and_the_next_sound_one_goes_live(goes_live, columns):
    assert goes_live([row[:columns] for row in days(0, 20)])
    for name, broken in BROKEN_EXPORTS.items():
        assert not goes_live([row[:columns] for row in broken(days(1, 21))]), name
    assert goes_live([row[:columns] for row in days(2, 22)])


def test_live_events_do_not_make_a_truncated_export_look_like_a_moved_window(goes_live, open_site):
    assert goes_live(days(0, 20))
    open_site(registry=None).send(*({"user": f"v{n}", "item": "a1-1"} for n in range(30)))
    for name, broken in BROKEN_EXPORTS.items():
        assert not goes_live(broken(days(0, 20))), name


def test_a_sudden_growth_does_not_excuse_an_export_that_was_cut(goes_live):
    assert all(map(goes_live, [days(0, 10, users=100), days(0, 20, users=100)]))
    for name in ("first half", "cut by user"):
        assert not goes_live(BROKEN_EXPORTS[name](days(0, 20, users=100))), name


def test_ids_that_changed_for_good_go_live_once_the_data_has_moved_on(goes_live):
    assert goes_live(days(0, 20))
    assert not any(goes_live(days(1, 21, prefix="new")) for _ in range(4))
    assert not goes_live(days(2, 22, prefix="new"))
    assert goes_live(days(3, 23, prefix="new"))


def test_runs_without_files_do_not_break_a_streak(goes_live, tmp_path, quick_train):
    assert goes_live(days(0, 20))
    went_live = []
    for day in range(1, 4):
        went_live.append(goes_live(days(day, 20 + day, prefix="new")))
        assert quick_train(home=tmp_path, keep_versions=1, force=False)["promoted"]
    assert went_live == [False, False, True]
    assert len(Registry(str(tmp_path / "models")).version_names()) == 1


@pytest.mark.parametrize("name", ["cut by user", "random tenth", "last tenth", "scrambled"])
def test_a_job_that_stays_broken_stays_refused_past_the_live_period(home, quick_train, name):
    """These models are no better than `popular`, and the shop's are."""
    for day in range(0, 60, 12):
        rows = BROKEN_EXPORTS[name](days(day, day + 30))
        export = shop.write_csv(home / "export.csv", ["user", "item", "timestamp"], rows)
        assert not quick_train(export, home=home, force=False, keep_versions=1)["promoted"], day
