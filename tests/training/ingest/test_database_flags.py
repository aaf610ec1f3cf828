"""Database URLs and flags. Nothing here needs a server."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.errors import InputError
from nextpick.settings_loader import load_settings
from nextpick_training.ingest.databases.url import parse_database_url
from tests.support.commands import invoke

URL = "postgresql://shop:hunter2@127.0.0.1/shop"


@given(st.text(min_size=1))
def test_any_encoded_password_is_read_and_redacted(password):
    encoded = quote(password, safe="")
    for text in (f"mysql://me:{encoded}@db:1/shop", f"mysql://me@db:1/shop?password={encoded}"):
        url = parse_database_url(text)
        assert (url.hosts, url.database) == ("db:1", "shop")
        assert url.options == {"user": "me", "password": password}
        assert set(url.redact(password) + url.redact(encoded)) == {"*"}


@given(st.text("1a@:/?#&=%[,", max_size=5), st.text("1a@:/?#&=%[,", max_size=5))
def test_a_password_that_is_not_encoded_is_refused_or_stays_the_password(before, after):
    try:
        url = parse_database_url(f"postgres://me:{before}hunter2{after}@db/shop")
    except InputError as error:
        message = str(error)
    else:
        assert (url.hosts, url.database) == ("db", "shop")
        message = repr(url)
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("text", "kind", "hosts", "database"),
    [
        ("postgresql+psycopg://a:5432,[::1]:5433/shop", "PostgreSQL", "a:5432,[::1]:5433", "shop"),
        ("postgres:///shop?host=/run/postgresql", "PostgreSQL", "", "shop"),
        ("jdbc:mariadb://db/my%20shop?user=me@site\n", "MySQL", "db", "my shop"),
        ("sqlite:///shop.db", "SQLite", "", "shop.db"),
        ("sqlite:////data/my shop.db", "SQLite", "", "/data/my shop.db"),
    ],
)
def test_urls_as_sites_write_them(text, kind, hosts, database):
    url = parse_database_url(text)
    assert (url.kind, url.hosts, url.database) == (kind, hosts, database)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect"], "--events-query"),
        (["inspect", URL], "--database"),
        (["inspect", "events.csv", "--items", URL], "--database"),
        (["inspect", "--events-query", "SELECT 1"], "needs a database"),
        (["inspect", "--database", URL.replace("postgresql", "x"), "--events-query=1"], "URL"),
        (["inspect", "events.csv", "--database", URL, "--events-query", "SELECT 1"], "both"),
        (["inspect", "events.csv", "--items", "items.csv", "--items-query", "SELECT 1"], "both"),
        (["train", "--database", URL], "needs a query"),
        (["evaluate", "--database", URL], "needs a query"),
        (["index", "--database", URL], "--items-query"),
    ],
)
def test_flags_that_do_not_fit_are_explained(arguments, message, tmp_path):
    errors = invoke(*arguments, "--home", tmp_path, status=2).stderr
    assert message in errors
    assert "hunter2" not in errors


def test_a_missing_sqlite_file_is_named_and_not_created(tmp_path):
    flags = "--database", f"sqlite:///{tmp_path}/absent.db", "--events-query", "SELECT 1"
    assert "absent.db" in invoke("inspect", *flags, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_flag_for_a_file_overrides_a_query_in_the_environment_and_the_reverse(monkeypatch):
    monkeypatch.setenv("NEXTPICK_ITEMS_QUERY", "SELECT 1")
    monkeypatch.setenv("NEXTPICK_USERS", "users.csv")
    settings = load_settings(items="items.csv", users_query="SELECT 2")
    assert (settings.items.name, settings.items_query) == ("items.csv", None)
    assert (settings.users, settings.users_query) == (None, "SELECT 2")


def test_the_settings_never_write_the_url():
    settings = load_settings(database=URL)
    assert settings.database == URL
    assert "hunter2" not in repr(settings) + settings.model_dump_json()
