"""Real databases to read from: PostgreSQL and MariaDB on loopback, and an SQLite file."""

import os
import shutil
import signal
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import adbc_driver_postgresql.dbapi as adbc
import apsw
import psutil
import pymysql

from tests.support.processes import free_port, wait_until
from tests.support.programs import require_program

PASSWORD = "hunter2/p@ss:wörd#?&%+ x"
ENCODED_PASSWORD = quote(PASSWORD, safe="")
PASSWORD_START = "hunter2"
"""Every spelling of the password has this in it."""


def literal(value):
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[value]
    return "'" + str(value).replace("'", "''") + "'"


class Database:
    def create(self, table, columns, rows):
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        self.execute(f"DROP TABLE IF EXISTS {table}")
        self.execute(f"CREATE TABLE {table} ({columns})")
        self.execute(f"INSERT INTO {table} VALUES {values}")


class SqliteFile(Database):
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        self.url = f"sqlite:///{self.folder}/shop.db"
        self.execute("PRAGMA journal_mode = WAL")
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def execute(self, sql):
        with closing(apsw.Connection(str(self.folder / "shop.db"))) as connection:
            return connection.execute(sql).fetchall()


class Server(Database):
    """Its user `shop` may do anything, so only nextpick keeps a query from writing."""

    def __enter__(self):
        # Neither server runs as root, and another user cannot enter pytest's own folders.
        self.folder = Path(tempfile.mkdtemp(prefix="database-", dir="/tmp"))
        self.as_user = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self.as_user["user"] = "nobody"
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}/{self.database}"
        self.url = f"{self.scheme}://shop:{ENCODED_PASSWORD}@{self.address}"
        self.process = None
        try:
            self.command = self.initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.kill()
        shutil.rmtree(self.folder)

    def run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self.as_user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, **quiet, **self.as_user)
        wait_until(self.answers, self.process)

    def answers(self):
        try:
            return bool(self.execute("SELECT 1"))
        except (adbc.Error, pymysql.Error):
            return False

    def kill(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class PostgresServer(Server):
    scheme, database, stop_signal = "postgresql", "postgres", signal.SIGQUIT

    def initialise(self):
        programs = self._programs()
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        (self.folder / "password").chmod(0o644)
        self.run(
            *(programs / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--pgdata=data"),
            *("--username=shop", "--pwfile=password", "--auth=scram-sha-256"),
        )
        return [
            *(programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)),
            *("-k", "", "-c", "fsync=off", "-c", "jit=off"),
            # Settings that a reader must not depend on.
            *("-c", "timezone=Asia/Kolkata", "-c", "datestyle=German", "-c", "bytea_output=escape"),
        ]

    def _programs(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        name = str(installed[-1]) if installed and not shutil.which("postgres") else "postgres"
        install = "sudo apt-get install postgresql (macOS: brew install postgresql)"
        programs = Path(require_program(name, install)).resolve().parent
        is_private = any(not folder.stat().st_mode & stat.S_IXOTH for folder in programs.parents)
        if is_private and "user" in self.as_user:
            # `.ci/run` has unpacked Debian's package in a folder that only root can enter.
            usr = programs.parents[3]
            return shutil.copytree(usr, self.folder / "usr", True) / programs.relative_to(usr)
        return programs

    def execute(self, sql):
        with adbc.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            if not sql.startswith("SELECT"):
                return cursor.executescript(sql)
            return cursor.execute(sql).fetchall()

    # It sends many batches, and then waits until it is killed.
    stalling_query = """SELECT n AS user_id, repeat('x', 200) AS item_id,
        CASE WHEN n = 100000 THEN pg_sleep(3000)::text END AS pause
        FROM generate_series(1, 100001) AS n"""

    def stalled_sessions(self):
        return self.execute("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'")

    def end_session(self, session):
        self.execute(f"SELECT pg_terminate_backend({session})")

    def crash(self):
        """The session gets no chance to say why it ends."""
        [(session,)] = self.stalled_sessions()
        backend = psutil.Process(session)
        backend.kill()
        wait_until(lambda: not backend.is_running())
        self.kill()
        self.start()


class MariadbServer(Server):
    scheme, database, stop_signal = "mysql", "shop", signal.SIGKILL

    def initialise(self):
        install = "sudo apt-get install mariadb-server (macOS: brew install mariadb)"
        name = "/usr/sbin/mariadbd" if Path("/usr/sbin/mariadbd").exists() else "mariadbd"
        server = require_program(name, install)
        options = [
            *("--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"),
            *("--innodb-log-file-size=8M", "--innodb-use-native-aio=0", "--skip-name-resolve"),
        ]
        self.run(require_program("mariadb-install-db", install), *options, "--skip-test-db")
        set_up = self.folder / "set-up.sql"
        set_up.write_text(
            "SET NAMES utf8mb4;\nCREATE DATABASE IF NOT EXISTS shop CHARACTER SET utf8mb4;\n"
            f"GRANT ALL ON *.* TO shop@'%' IDENTIFIED BY '{PASSWORD}';\n",
            encoding="utf-8",
        )
        set_up.chmod(0o644)
        return [
            *(server, *options, f"--init-file={set_up}", f"--socket={self.folder}/socket"),
            *("--bind-address=127.0.0.1", f"--port={self.port}", "--default-time-zone=+05:30"),
        ]

    def execute(self, sql):
        login = {"user": "shop", "password": PASSWORD.encode(), "database": "shop"}
        address = {"host": "127.0.0.1", "port": self.port, "ssl_disabled": True}
        with pymysql.connect(**address, **login, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())

    stalling_query = """SELECT seq AS user_id, 'x' AS item_id,
        IF(seq = 50000, SLEEP(3000), 0) AS pause FROM seq_1_to_50001"""

    def stalled_sessions(self):
        return self.execute(
            "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'"
        )

    def end_session(self, session):
        self.execute(f"KILL CONNECTION {session}")

    def crash(self):
        self.kill()
        self.start()
