"""`nextpick audience`, `recommend --all` with a file of users, and `recommend --item`."""

import csv
import json

import duckdb
import pytest

from nextpick.runtime.users import erase_user, merge_users
from tests.support import shop
from tests.support.commands import invoke, invoke_json


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def subscribers(home, open_site, tmp_path):
    """A file that has three customers, an erased one, a merged visitor and a stranger."""
    site = open_site(home=home, registry=str(home / "models"))
    site.send(*({"user": user, "item": "a1-1"} for user in ("007", "7", "=1+1", "cookie")))
    merge_users(site.runtime, "cookie", into="u1")
    site.send({"user": "cookie", "item": "a1-1"})
    erase_user(site.runtime, "u7")
    users = ["007", "=1+1", "u2", "u7", "cookie", "stranger"]
    return shop.write_csv(tmp_path / "list.csv", ["name", "Customer ID"], [("", u) for u in users])


@pytest.mark.parametrize("command", [["recommend", "--all"], ["audience", "--item", "a1-2"]])
def test_a_mailing_is_held_to_the_known_users_of_a_file(home, tmp_path, subscribers, command):
    out = tmp_path / "out.csv"
    done = invoke(*command, "--users", subscribers, "--out", out, "--home", home)
    assert {row["user"] for row in read_csv(out)} == {"007", "'=1+1", "u2"}
    assert "3 of the 6 IDs" in done.stderr
    assert "'u7', 'cookie', 'stranger'" in done.stderr


def test_shards_divide_the_file_s_users(home, tmp_path, subscribers):
    flags = "--users", subscribers, "--out", tmp_path / "out.csv", "--home", home
    shards = [invoke_json("recommend", "--all", "--shard", f"{n}/2", *flags) for n in range(2)]
    assert sum(shard["users"] for shard in shards) == 3


def test_an_audience_is_the_same_in_every_format(home, tmp_path):
    command = "audience", "--item", "a3-4", "--count", 7, "--home", home
    printed = invoke_json(*command)["users"]
    for name in ("a.jsonl", "a.parquet", "a.csv"):
        assert invoke_json(*command, "--out", tmp_path / name)["users"] == 7
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert lines == [
        member | {"rank": rank, "item": "a3-4"} for rank, member in enumerate(printed, start=1)
    ]
    assert duckdb.read_parquet(str(tmp_path / "a.parquet")).fetchall() == [
        tuple(line.values()) for line in lines
    ]
    assert read_csv(tmp_path / "a.csv") == [
        {name: str(value) for name, value in line.items()} for line in lines
    ]
    assert invoke(*command).stdout.splitlines()[1].split()[0] == printed[0]["user"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audience --item nothing --out out.csv", "cannot be recommended"),
        ("audience --item a1-1 --out out.xlsx", ".parquet"),
        ("audience --item a1-1 --users absent.txt", "Cannot read absent.txt"),
        ("audience --item a1-1 --users list.csv --out ./list.csv", "would overwrite"),
        ("audience --item a1-1 --user-col name", "Name it with --users"),
        ("recommend --all --users list.csv --out out.csv", "None of the IDs"),
        ("recommend --user u1 --users list.csv", "any --users"),
        ("recommend --all --item a1-1 --out out.csv", "either --user ID"),
        ("recommend --user u1 --relation alike", "--relation needs --item"),
    ],
)
def test_a_mistake_is_explained_and_no_file_changes(home, monkeypatch, arguments, message):
    folder = home.parent / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "list.csv").write_text("17850.0\n")
    assert message in invoke(*arguments.split(), "--home", home, status=2).stderr
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"list.csv": "17850.0\n"}


def test_recommend_lists_the_items_similar_to_a_basket(home):
    flags = "--item", "a3-1", "--item", "a3-2", "--relation", "together", "-k", 4, "--home", home
    items = {item["id"] for item in invoke_json("recommend", *flags)["items"]}
    assert [shop.aisle_of(item) for item in items - {"a3-1", "a3-2"}] == [3] * 4
