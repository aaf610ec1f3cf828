"""A tiny site in today's formats, which every later release must open.

`python -m tests.lasting.specimen NAME` writes specimens/NAME.tar.xz. Add one whenever a format
number rises, and never replace one that was released.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support import shop
from tests.support.processes import RedisServer, Service, nextpick, wait_until

SPECIMENS = Path(__file__).with_name("specimens")
CONFIG = """
mf.dimensions = 4
two_tower.dimensions = 4
eges.dimensions = 4
sasrec = { dimensions = 8, layers = 1, window = 8 }
events.types = { buy = { means = "purchase", weight = 3 }, nope = { means = "dislike" } }
impressions = { retention_days = 3650, results_days = 3650 }
scenarios.home = {}
experiments.e = { scenarios = ["home"], variants = { a = { k = 2 }, b = { k = 3 } } }
"""
RECORDS = [
    *(f"/users?user={user}" for user in ("early", "late", "visitor", "u1", "u2", "u3")),
    *(f"/items?item={item}" for item in ("a0-0", "a0-1", "a0-2", "made")),
    "/impressions?user=u5",
    "/experiments",
]
PATHS = ("ibcf", "two_tower", "sasrec", "eges", "mf", "transitions", "content", "popular")
LISTS = [
    "/recommend?user=u4&k=3",
    "/recommend?user=late&seen=allow&k=3",
    *(f"/recommend?user=late&paths={path}&k=3" for path in PATHS),
]


def sent_by(user):
    details = {"type": "buy", "value": 2.5, "dwell": 3, "request_id": "r"}
    return [
        {"user": user, "item": f"a2-{n}", "id": f"é{n}", "time": shop.START + n} | details
        for n in range(3)
    ]


def with_a_crowd():
    """The shop's events and more, with enough chance in them for a ranker to be worth its trees."""
    rng, rows = np.random.default_rng(0), shop.events()
    for seed in range(1, 5):
        for user, item, time in shop.events(seed):
            stray = shop.item_id(shop.aisle_of(item), int(rng.zipf(1.5)))
            rows.append((f"{user}-{seed}", stray if rng.random() < 0.4 else item, time))
    return rows


def parse_answer(text):
    """Parse JSON without an experiment's advice, which is worked out anew and is not stored."""

    def without_advice(fields):
        return {name: value for name, value in fields.items() if name not in ("summary", "needed")}

    return json.loads(text, object_hook=without_advice)


def ask(service):
    answers = {route: parse_answer(service.http.get(route).text) for route in RECORDS}
    for route in LISTS:
        answers[route] = [item["id"] for item in service.http.get(route).json()["items"]]
    return answers


def write_live(service):
    for method, route, body in [
        ("POST", "/events", sent_by("late") + sent_by("visitor")),
        ("PUT", "/users", {"id": "late", "attributes": {"segment": "segment2"}}),
        ("POST", "/users/merge", {"from": "visitor", "into": "u1"}),
        ("DELETE", "/users?user=u2", None),
        ("PATCH", "/items", {"id": "a0-0", "hidden": True, "attributes": {"title": "Über"}}),
        ("DELETE", "/items?item=a0-1", None),
        ("PUT", "/items", {"id": "made", "attributes": {"aisle": "aisle2"}}),
    ]:
        service.http.request(method, route, json=body).raise_for_status()
    shown = service.ids(user="u5", scenario="home")
    service.http.post("/events", json={"user": "u5", "item": shown[0], "type": "buy", "value": 2})
    wait_until(lambda: service.http.get("/results").json()["total"]["value"])
    wait_until(lambda: '"value":2' in service.http.get("/experiments").text)


def make(home, scratch):
    """The version has absorbed one user's events, which are then in the archive alone."""
    (config := home / "config.toml").write_text(CONFIG)
    files, flags = shop.write_files(scratch, with_a_crowd()), ("--home", home, "--config", config)
    nextpick("train", "--items", files[2], *flags)
    with Service(*flags) as service:
        service.http.post("/events", json=sent_by("early")).raise_for_status()
    nextpick("train", *files, *flags, "--steps", 30, NEXTPICK_KEEP_VERSIONS="1")
    for file in [*home.glob("store*"), *home.glob("checkpoint-*")]:
        file.unlink()

    (splits,) = home.glob("models/versions/*/seen-hide/ranker/splits.npy")
    assert len(np.load(splits))
    answers = {}
    with RedisServer(scratch) as redis:
        for kind, store in (("redis", ["--store", redis.url]), ("sqlite", [])):
            with Service(*flags, *store) as service:
                write_live(service)
                answers[kind] = ask(service)
            if kind == "redis":
                next(home.glob("checkpoint-*")).rename(home / "checkpoint.sqlite")
        redis.client.save()
    shutil.copy(scratch / "dump.rdb", home)
    (home / "answers.json").write_text(json.dumps(answers, indent=1))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    SPECIMENS.mkdir(exist_ok=True)
    with TemporaryDirectory() as made, TemporaryDirectory() as other:
        make(Path(made), Path(other))
        with tarfile.open(SPECIMENS / f"{sys.argv[1]}.tar.xz", "x:xz") as archive:
            archive.add(made, ".", filter=anonymous)
