"""Every Lua script touches only the keys that it declares, as Redis Cluster requires."""

import importlib
import pkgutil
import re
from contextlib import closing
from pathlib import Path

import pytest

import nextpick.storage.redis
from nextpick import StoreUnavailableError
from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.data.ids import stable_hash
from nextpick.storage.base import Event, FeedEntry
from nextpick.storage.factory import open_impression_store, open_store
from nextpick.storage.impressions import ImpressionQuery, TotalsDelta, UserTotals
from nextpick.storage.redis.connection import RedisConnection
from nextpick.storage.redis.replicas import REPLICAS_KEY, UPDATE_REPLICA_STATE
from nextpick.storage.votes import Vote
from tests.engine.storage.test_impressions import make_impression

# Goes after a script's first line, and makes it fail when it touches a key that is not in KEYS.
KEY_CHECK = """
local real_call, is_declared = redis.call, {}
for _, key in ipairs(KEYS) do is_declared[key] = true end
local redis = {call = function(command, ...)
    local keys = {(...)}
    if command == 'DEL' or command == 'RENAME' then keys = {...} end
    for _, key in ipairs(keys) do assert(is_declared[key], 'undeclared key') end
    return real_call(command, ...)
end}
"""


def all_scripts():
    package = nextpick.storage.redis
    return {
        value: name
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, str) and value.startswith("#!lua") and not name.startswith("_")
    }


@pytest.fixture
def checked_scripts(monkeypatch):
    """The scripts that have been run, each with the check."""
    scripts = set()
    send_each = RedisConnection.send_each

    def with_check(command):
        if command[0] != "EVAL":
            return command
        scripts.add(command[1])
        return "EVAL", command[1].replace("\n", KEY_CHECK, 1), *command[2:]

    def send_checked(self, commands, *arguments, **options):
        return send_each(self, map(with_check, commands), *arguments, **options)

    monkeypatch.setattr(RedisConnection, "send_each", send_checked)
    return scripts


def use_the_store(store):
    events = [Event("v", "1", "a", 1), Event("v", "2", "b", 2)]
    store.add_events(events)
    store.add_events(events)
    store.restore_events(events[:1])
    store.set_attributes({"v": {"age": 1}})
    (first_read,) = store.read_users([("v", None)], 5)
    store.read_users([("v", first_read.cursor)], 5)
    store.remove_events(events[:1])
    for time in (1, 2):
        store.votes.add([Vote(stable_hash("v"), "a", time, False, ())])
    store.votes.read_page(0)
    store.votes.now()
    store.merge_or_erase_user("v", "u")
    store.merge_or_erase_user("u", None)
    store.votes.drop_empty_counts()
    store.write_feed_entries([FeedEntry(0, "item:a", "{}")])
    store.restore_feed_entries([FeedEntry(1, "item:b", "{}")])
    store.read_feed_entries(["item:a"])
    store._connection.run_script(UPDATE_REPLICA_STATE, [REPLICAS_KEY], "id", 5, 5, 1, 1)


def use_the_log(log):
    now = now_micros()
    impression = make_impression(1, now, "x")
    log.add([impression])
    log.get_by_users([1])
    log.find_latest([ImpressionQuery(1, "x", now, now + 1)])
    log.add_marks([(impression.id, "clicks 1")])
    log.add_totals({(1, "e"): TotalsDelta(UserTotals(1), now)})
    log.add_counts({"day": {"lists": 1}})
    log.erase([1], now + 1)


def test_every_script_runs_with_its_declared_keys_alone(redis_server, checked_scripts):
    settings = Settings(store=redis_server.url)
    with closing(open_store(settings)) as store, closing(open_impression_store(settings)) as log:
        use_the_store(store)
        use_the_log(log)
        assert [name for text, name in all_scripts().items() if text not in checked_scripts] == []
        with pytest.raises(StoreUnavailableError, match="undeclared key"):
            store._connection.run_script("#!lua\nredis.call('GET', KEYS[1] .. 'x')", ["key"])


def test_no_script_builds_a_key_in_a_branch_that_was_not_run():
    for text, name in all_scripts().items():
        for key in re.findall(r"redis\.call\(\s*[^,()]+,\s*([^,)]+)", text):
            assert re.fullmatch(r"KEYS\[\d\]|(\w+_)?key", key), name


def test_all_scripts_are_in_the_redis_package():
    package = Path(nextpick.storage.redis.__file__).parent
    for folder in ("engine", "training", "index_builder", "service"):
        for file in (Path(__file__).parents[3] / folder).rglob("*.py"):
            assert file.parent.name == package.name or "redis.call" not in file.read_text(), file
