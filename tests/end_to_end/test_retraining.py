import csv
import json
import subprocess

import duckdb
import pytest

from nextpick.errors import InputError, NextpickError
from nextpick.runtime import table_files
from nextpick_training.commands import repeat as schedule
from tests.support import shop
from tests.support.commands import invoke, invoke_json
from tests.support.processes import (
    PROGRAM,
    Service,
    environment,
    nextpick_json,
    stop,
    wait_until,
)


def test_a_site_starts_from_items_alone_and_the_learned_paths_join(tmp_path, shop_files):
    home = ("--home", tmp_path)
    start = invoke_json("train", "--items", shop_files[2], *home)
    assert set(start["paths"]) == {
        "content",
        "trending",
        "repeat",
        "popular",
        "rising",
        "follows",
        "sessions",
        "peers",
    }
    with Service(*home, "--workers", 2) as service:

        def serves(version):
            # Requests can all miss a worker that is still loading, so the log must name both.
            switches = {
                line["pid"]: line["message"]
                for line in service.logged("info")
                if line["message"].startswith("Serving version ")
            }
            have_switched = list(switches.values()) == [f"Serving version {version}"] * 2
            return have_switched and service.http.get("/readyz").json()["model"] == version

        wait_until(lambda: service.metric("nextpick_workers") == 2)
        assert {shop.aisle_of(item) for item in service.ids(recent="a3-3")} == {3}
        events = [{"user": user, "item": item, "time": time} for user, item, time in shop.events()]
        service.http.post("/events", json=events).raise_for_status()
        service.http.put("/items", json={"id": "late", "attributes": {"aisle": "aisle1"}})
        learned = nextpick_json("train", "--steps", 100, *home)
        assert learned["data"]["events"] == len(events)
        wait_until(lambda: serves(learned["version"]))
        assert service.ids(recent=["a3-1", "a3-2"], paths="transitions")[0] == "a3-3"
        assert "late" in service.ids(recent="a1-1", paths="eges", k=40)

        assert invoke_json("models", "rollback", *home)["version"] == start["version"]
        wait_until(lambda: serves(start["version"]))
        held = service.http.get("/users", params={"user": "u0"}).json()["events"]
        assert len(held) == sum(event["user"] == "u0" for event in events)
        invoke("models", "promote", learned["version"], *home)
        wait_until(lambda: serves(learned["version"]))
        # A version is not pruned until the last worker has let go of it.
        prune = ("models", "prune", "--keep", 1, *home)
        wait_until(lambda: invoke_json(*prune)["removed"] == [start["version"]])
        assert serves(learned["version"])
        assert "Traceback" not in service.output()


def test_index_folds_in_the_items_made_live(home):
    with Service("--home", home) as service:
        service.http.put("/items", json={"id": "late", "attributes": {"aisle": "aisle1"}})
        before = service.ids(recent="a1-1", paths="eges", k=40)
        indexed = invoke_json("index", "--home", home)
        wait_until(lambda: service.recommend()["model"] == indexed["version"])
        assert indexed["indexes"]["eges"]["items"] == len(shop.items()) + 1
        assert service.ids(recent="a1-1", paths="eges", k=40) == before


def test_every_publishes_again_and_keeps_the_newest(tmp_path, shop_files):
    flags = ["--items", str(shop_files[2]), "--home", str(tmp_path), "--every", "1s", "--json"]
    variables = environment(NEXTPICK_KEEP_VERSIONS="1")
    with subprocess.Popen(
        [*PROGRAM, "train", *flags], stdout=subprocess.PIPE, env=variables
    ) as process:
        try:
            runs = [json.loads(process.stdout.readline()) for _ in range(2)]
        finally:
            stop(process)
    assert [(run["promoted"], run["pruned"]) for run in runs] == [(True, 0), (True, 1)]


def test_only_bad_input_to_the_first_run_ends_the_loop():
    def failing(*errors):
        left = iter(errors)

        def run():
            raise next(left)

        return run

    with pytest.raises(InputError):
        schedule.run_repeatedly(failing(InputError("typo")), 0)
    with pytest.raises(SystemExit):
        schedule.run_repeatedly(
            failing(NextpickError(), InputError(), OSError(), KeyError(), SystemExit()), 0
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train",), "--items FILE"),
        (("train", "--every", "6"), "such as 30m or 6h"),
        (("models", "rollback"), "no live model"),
        (("recommend",), "either --user ID, or --all"),
        (("recommend", "--all"), "either --user ID, or --all"),
    ],
)
def test_what_is_missing_is_named(tmp_path, arguments, message):
    assert message in invoke(*arguments, "--home", tmp_path, status=2).stderr


def test_csv_disarms_formulas_and_leaves_signed_numbers_alone():
    texts = ["=A1", "-2+3", "+cmd", "@x", "-1\n=2", "+4477", "-12", "a=b"]
    assert [text for text in texts if table_files._csv_cell(text) == text] == [
        "+4477",
        "-12",
        "a=b",
    ]
    assert table_files._csv_cell("=a;=1+1;b") == "'=a;'=1+1;b"


def test_all_lists_are_the_service_s_in_every_format(home, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[scenarios.mail]\nk = 3\nfields = ['title']\ncaps = { aisle = 2 }")
    flags = ("--home", home, "--config", config)
    with Service(*flags) as service:
        service.http.post("/events", json={"user": "=1+1", "item": "a1-1"})
        service.http.delete("/users", params={"user": "u0"})
        expected = {
            user: service.ids(user=user, scenario="mail") for user in ("u1", "new2", "=1+1")
        }
    for name in ("lists.jsonl", "lists.parquet", "lists.csv"):
        done = invoke_json(
            "recommend", "--all", "--out", tmp_path / name, "--scenario", "mail", *flags
        )
        assert (done["users"], done["rows"]) == (len(shop.users()), 3 * len(shop.users()))
    lines = [json.loads(line) for line in (tmp_path / "lists.jsonl").read_text().splitlines()]
    assert {
        user: [row["item"] for row in lines if row["user"] == user] for user in [*expected, "u0"]
    } == expected | {"u0": []}
    assert duckdb.read_parquet(str(tmp_path / "lists.parquet")).fetchall() == [
        tuple(row.values()) for row in lines
    ]
    with (tmp_path / "lists.csv").open(newline="") as file:
        first = next(csv.DictReader(file))
    assert first == {name: str(value) for name, value in lines[0].items()} | {"user": "'=1+1"}
    assert (
        ".parquet"
        in invoke("recommend", "--all", "--out", tmp_path / "lists.xlsx", *flags, status=2).stderr
    )
