"""Reading from real databases. One file, so that each server starts once."""

import json
import subprocess
import traceback
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick.registry.registry import Registry
from nextpick.stages.workspace import Workspace
from nextpick_training.commands import repeat, train
from nextpick_training.ingest.databases import source
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.raw_table import NESTED_MARKER
from nextpick_training.ingest.sources import choose_input_sources
from nextpick_training.ingest.staging import open_staging_database
from tests.support import shop
from tests.support.commands import invoke, invoke_json
from tests.support.databases import (
    ENCODED_PASSWORD,
    PASSWORD,
    PASSWORD_START,
    MariadbServer,
    PostgresServer,
    SqliteFile,
)
from tests.support.processes import PROGRAM, environment, nextpick, wait_until

pytestmark = pytest.mark.slow

ONE_EVENT = "SELECT 'u' AS user_id, 'i' AS item_id"
USER_IDS = [UUID(int=7**45 + n) for n in range(17)]


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as running:
        yield running


@pytest.fixture(scope="module")
def mariadb():
    with MariadbServer() as running:
        yield running


@pytest.fixture(scope="module")
def sqlite():
    with SqliteFile() as file:
        yield file


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)


def cells(url, query):
    [events] = choose_input_sources([], Settings(database=url, events_query=query)).events
    with open_staging_database() as staging:
        raw = events.load_table(staging, len)
        return staging.fetch_all(f"FROM {raw.sql_name} ORDER BY rowid")


def test_it_gives_the_same_summary_and_data_as_csv(database, tmp_path):
    start = datetime(2024, 3, 1, tzinfo=UTC)
    times = [f"{start + timedelta(seconds=n * 977.25):%Y-%m-%d %H:%M:%S.%f}" for n in range(300)]
    events = [
        (USER_IDS[n % 17], f"00{n % 23}" if n % 50 else None, time, ["view", "buy"][n % 2], n % 5)
        for n, time in enumerate(times)
    ]
    items = [
        (f"00{n}", f'Thé, "no" {n} 🍵', f"{n}.50" if n else None, n % 2 == 0, '["a", "b"]', " ")
        for n in range(25)
    ]
    users = [(USER_IDS[n], ["DE", "NA", ""][n % 3], f"19{70 + n}-01-02") for n in range(17)]
    tables = {
        "events": (
            "user_id UUID, item_id TEXT, created_at DATETIME(6), event_type TEXT, quantity INT",
            events,
        ),
        "items": (
            "item_id TEXT, title TEXT, price DECIMAL(9,2), organic BOOLEAN, tags JSON, blank TEXT",
            items,
        ),
        "users": ("user_id UUID, country CHAR(5), joined DATE", users),
    }
    queries, files = {}, {}
    for table, (columns, rows) in tables.items():
        if isinstance(database, PostgresServer):
            columns = columns.replace("DATETIME", "TIMESTAMP")
        database.create(table, columns, rows)
        header = [column.split()[0] for column in columns.split(", ")]
        spelled = [[json.dumps(v) if isinstance(v, bool) else v for v in row] for row in rows]
        files[table] = shop.write_csv(tmp_path / f"{table}.csv", header, spelled)
        queries[f"{table}_query"] = f"SELECT * FROM {table}"
    queries["events_query"] += " ORDER BY created_at; -- oldest first\n"

    flags = [f"--{name.replace('_', '-')}={query}" for name, query in queries.items()]
    summary = invoke_json("inspect", "--database", database.url, *flags)
    file_flags = "--items", files["items"], "--users", files["users"]
    assert summary == invoke_json("inspect", files["events"], *file_flags)
    assert (summary["rows"], summary["events"]) == (300, 294)

    settings = Settings(database=database.url, **queries)
    data, _ = read_dataset(choose_input_sources([], settings), settings)
    settings = Settings(items=files["items"], users=files["users"])
    expected, _ = read_dataset(choose_input_sources([files["events"]], settings), settings)
    assert data.events.times.tolist() == expected.events.times.tolist()
    for name in expected.items.kinds:
        assert data.items.values(name) == expected.items.values(name)


def test_json_is_flattened_as_in_csv(database, tmp_path):
    rows = [(f"u{n}", json.dumps({"products": [{"sku": "a"}, {"sku": f"b{n}"}]})) for n in range(3)]
    database.create("tracks", "user_id TEXT, properties JSON", rows)
    file = shop.write_csv(tmp_path / "tracks.csv", ["user_id", "properties"], rows)
    flags = "--database", database.url, "--events-query", "SELECT * FROM tracks"
    summary = invoke_json("inspect", *flags)
    assert summary == invoke_json("inspect", file)
    assert (summary["events"], summary["columns"]["item"]) == (6, "properties.products.sku")


def test_the_types_of_postgres(postgres):
    postgres.execute("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN codes AS int[]")
    expected = {
        "12345678901234567890.10::numeric": "12345678901234567890.10",
        "1234.5::money": "1234.50",
        f"'{UUID(int=10)}'::uuid": str(UUID(int=10)),
        "'glad'::mood": "glad",
        "ARRAY['glad'::mood]": NESTED_MARKER + '["glad"]',
        "ARRAY[1, 2]::codes": NESTED_MARKER + "[1,2]",
        "ARRAY[0.5, 1]::real[]": NESTED_MARKER + "[0.5,1]",
        """'{"a": 1}'::jsonb""": "1",
        """'"red"'::json""": "red",
        "'null'::jsonb": None,
        "ROW('a')": "a",
        "'2024-01-02 00:00Z'::timestamptz": "2024-01-02 05:30:00+05:30",
        "'infinity'::date": None,
        "'127.0.0.1/8'::inet": "127.0.0.1/8",
        "'1 day'::interval": "1 day",
        "NULL": None,
        "'50%; ? $1 {0}'": "50%; ? $1 {0}",
        r"'\x00ff'::bytea": "00ff",
    }
    assert cells(postgres.url, f"SELECT {', '.join(expected)}") == [tuple(expected.values())]


def test_the_types_of_mysql(mariadb):
    mariadb.execute(
        "CREATE TABLE kinds (a TIMESTAMP, b DATETIME, c ENUM('glad'), d BIT(1), e BIT(9), "
        "f TINYINT(1), g BIGINT UNSIGNED, h TEXT CHARACTER SET latin1, i DECIMAL(30,2))"
    )
    mariadb.execute(
        "INSERT INTO kinds VALUES ('2024-01-02 05:30', '0000-00-00', 'glad', 1, 300, 5, "
        f"{2**64 - 1}, 'Thé 50%', 12345678901234567890.1)"
    )
    [row] = cells(mariadb.url, "WITH k AS (SELECT * FROM kinds) SELECT *, c FROM k LIMIT 5")
    assert row[:6] == ("2024-01-02 00:00:00+00", None, "glad", "true", "300", "5")
    assert row[6:] == (str(2**64 - 1), "Thé 50%", "12345678901234567890.10", "glad")


def test_bytes_are_text_if_the_whole_column_is_and_otherwise_hexadecimal(database, capsys):
    spelling = r"'\x{}'::bytea" if isinstance(database, PostgresServer) else "X'{}'"
    a, b, c = map(spelling.format, ["4142", "c3a9", "ff00"])
    query = f"SELECT {a} AS name, {a} AS id UNION ALL SELECT {b}, {c} UNION ALL SELECT NULL, NULL"
    assert cells(database.url, query) == [("AB", "4142"), ("é", "ff00"), (None, None)]
    assert "'id' is binary" in capsys.readouterr().err


def test_the_order_of_the_query_holds_across_batches(database):
    database.create("numbers", "n INT", [(n,) for n in range(220)])
    query = "SELECT a.n * 220 + b.n AS n FROM numbers a, numbers b ORDER BY 1 DESC"
    assert cells(database.url, query) == [(str(n),) for n in reversed(range(220 * 220))]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM kept",
        "DELETE FROM kept RETURNING n",
        "WITH gone AS (DELETE FROM kept RETURNING n) SELECT * FROM gone",
        "DROP TABLE kept",
        "SELECT 1; SELECT 2",
        "COMMIT; DELETE FROM kept; SELECT 1",
        "SELECT * FROM kept INTO OUTFILE '{folder}/copy'",
        "COPY kept TO '{folder}/copy'",
        "VACUUM INTO '{folder}/copy'",
        "-- nothing",
    ],
)
def test_anything_but_one_select_is_refused(database, query):
    database.create("kept", "n INT", [(1,)])
    with pytest.raises(InputError, match="one SELECT statement"):
        cells(database.url, query.format(folder=database.folder))
    assert database.execute("SELECT n FROM kept") == [(1,)]
    assert not (database.folder / "copy").exists()


def test_a_function_cannot_write(server):
    server.create("kept", "n INT", [(1,)])
    body = "BEGIN DELETE FROM kept; RETURN 1; END"
    if isinstance(server, PostgresServer):
        body = f"LANGUAGE plpgsql AS '{body}'"
    server.execute(f"CREATE FUNCTION wipe() RETURNS INT {body}")
    with pytest.raises(InputError, match=r"(?i)read.only transaction"):
        cells(server.url, "SELECT wipe()")
    assert server.execute("SELECT n FROM kept") == [(1,)]


def test_the_queries_of_a_run_share_a_snapshot(database, monkeypatch):
    database.create("growing", "user_id TEXT, item_id TEXT", [("u", "i")])
    load_result = source.load_result

    def load_and_then_insert(*arguments):
        raw = load_result(*arguments)
        database.execute("INSERT INTO growing VALUES ('later', 'later')")
        return raw

    monkeypatch.setattr(source, "load_result", load_and_then_insert)
    query = "SELECT * FROM growing"
    settings = Settings(database=database.url, events_query=query, items_query=query)
    data, _ = read_dataset(choose_input_sources([], settings), settings)
    assert (len(data.events), len(data.items)) == (1, 1)


def test_mistakes_in_a_query_are_named(database):
    inspect = "inspect", "--database", database.url, "--events-query"
    assert "absent" in invoke(*inspect, "SELECT * FROM absent", status=2).stderr
    no_rows = f"SELECT * FROM ({ONE_EVENT}) AS one WHERE 1 = 0"
    assert "the events query" in invoke(*inspect, no_rows, status=2).stderr


def test_the_password_may_be_a_parameter_or_a_variable(server, monkeypatch):
    url = f"{server.scheme}://shop@{server.address}"
    assert cells(f"{url}?password={ENCODED_PASSWORD}", ONE_EVENT) == [("u", "i")]
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    monkeypatch.setenv("MYSQL_PWD", PASSWORD)
    assert cells(url, ONE_EVENT) == [("u", "i")]


def test_a_demand_for_tls_is_not_dropped(server):
    option = "sslmode=require" if isinstance(server, PostgresServer) else "ssl-mode=REQUIRED"
    with pytest.raises(InputError, match=r"Cannot connect.*SSL"):
        cells(f"{server.url}?{option}", ONE_EVENT)


def test_no_error_holds_the_password(server):
    attempts = [
        (f"{server.scheme}://shop:{PASSWORD_START}wrong@{server.address}", ONE_EVENT),
        (f"{server.scheme}://shop:{PASSWORD_START}%zz@{server.address}", ONE_EVENT),
        (f"{server.scheme}://shop@{server.address}?password=a&{PASSWORD_START}=b", ONE_EVENT),
        (f"{server.url}_absent", ONE_EVENT),
        (f"{server.url}?unknown=1", ONE_EVENT),
        (server.url, f"SELECT 1 1 '{PASSWORD}'"),
        (server.url, f"SELECT 1 FROM '{PASSWORD}'"),
    ]
    for url, query in attempts:
        with pytest.raises(InputError) as raised:
            cells(url, query)
        assert PASSWORD_START not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("crashes", [False, True])
def test_a_connection_that_drops_midway_publishes_nothing(server, crashes, tmp_path):
    command = [*PROGRAM, "train", "--home", tmp_path, "--events-query", server.stalling_query]
    variables = environment(NEXTPICK_DATABASE=server.url)
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as training:
        try:
            wait_until(server.stalled_sessions, training)
            if crashes:
                server.crash()
            else:
                server.end_session(*server.stalled_sessions()[0])
            errors = training.communicate(timeout=600)[1]
        finally:
            training.kill()
    assert training.returncode == 2, errors
    assert "did not finish the events query" in errors
    assert "Traceback" not in errors
    assert PASSWORD_START not in errors
    assert not Registry(str(tmp_path / "models")).version_names()
    wait_until(lambda: not server.stalled_sessions())


def test_every_runs_the_queries_again_and_outlasts_a_failure(database, monkeypatch, tmp_path):
    database.create("log", "user_id TEXT, item_id TEXT", [("u", "i")])
    changes = ["ALTER TABLE log RENAME TO away", "ALTER TABLE away RENAME TO log"]
    counts = []

    def count_events(sources, settings, **_):
        counts.append(len(read_dataset(sources, settings)[0].events))
        database.execute("INSERT INTO log VALUES ('v', 'j')")

    class Clock:
        monotonic = float

        def sleep(_):
            if not changes:
                raise SystemExit(0)
            database.execute(changes.pop(0))

    monkeypatch.setattr(train, "train_once", count_events)
    monkeypatch.setattr(train, "_report_result", lambda *_: None)
    monkeypatch.setattr(repeat, "time", Clock)
    flags = "--database", database.url, "--events-query", "SELECT * FROM log", "--home", tmp_path
    assert "This run failed" in invoke("train", "--every", "1h", *flags).stderr
    assert counts == [1, 2]


def test_train_and_index_write_the_password_nowhere(postgres, tmp_path, monkeypatch):
    postgres.create("products", "item TEXT, aisle TEXT, title TEXT", shop.items())
    home, config = tmp_path / "home", tmp_path / "site.toml"
    config.write_text(f'database = "{postgres.url}"\nitems_query = "SELECT * FROM products"')
    common = "--home", home, "--config", config
    outputs = [nextpick("train", *common, "--steps", 1)]

    postgres.execute("INSERT INTO products VALUES ('newer', 'aisle1', 'Product number')")
    outputs.append(nextpick("index", *common))
    registry = Registry(str(home / "models"))
    assert len(registry.load_catalogue().items) == len(shop.items()) + 1

    plans, initialise = [], Workspace.initialise

    def keep_plan(workspace, *arguments):
        initialise(workspace, *arguments)
        plans.append((workspace.root / "plan.json").read_text())

    monkeypatch.setattr(Workspace, "initialise", keep_plan)
    outputs.append(invoke("index", *common))
    assert "FROM products" in plans[0]
    written = [path.read_bytes().decode("latin-1") for path in home.rglob("*") if path.is_file()]
    for text in [*written, *plans, *(done.stdout + done.stderr for done in outputs)]:
        assert PASSWORD_START not in text
