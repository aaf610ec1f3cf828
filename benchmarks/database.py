"""Compare the time and memory of reading the same events from CSV and from PostgreSQL.

    python -m benchmarks.database [--events 10000000]

Run it on Linux, from the repository's root. It starts a PostgreSQL server as the tests do, loads a
generated shop's events into it, and runs `nextpick inspect --json` on each source. It fails if the
two summaries differ, or if PostgreSQL takes more than twice the time or the memory.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.databases import PostgresServer
from tests.support.processes import PROGRAM, environment

EVENTS_PER_ITEM = 10
MAX_RATIO = 2
COLUMNS = '"user" text, item text, time bigint'


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float
    summary: bytes


def measure(*arguments: str, **variables: str) -> Measurement:
    """Run `nextpick inspect --json` in a process of its own."""
    command = [*PROGRAM, "inspect", "--json", *arguments]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(**variables)) as process:
        summary = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("`nextpick inspect` failed.")
    return Measurement(time.monotonic() - started, usage.ru_maxrss / 1024, summary)


def load_events(server: PostgresServer, event_count: int) -> Path:
    """Generate the events, copy them into the table `events`, and return their CSV file."""
    generator = Path(__file__).with_name("generate.py")
    sizes = [f"--events={event_count}", f"--items={event_count // EVENTS_PER_ITEM}"]
    subprocess.run([sys.executable, generator, server.folder, *sizes], check=True)
    file = server.folder / "events.csv"
    # FREEZE leaves the table as a vacuum would, and needs the transaction that created it.
    server.execute(
        f"BEGIN; CREATE TABLE events ({COLUMNS}); "
        f"COPY events FROM '{file}' (FORMAT csv, HEADER, FREEZE); COMMIT"
    )
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=10_000_000)
    event_count = parser.parse_args().events

    with PostgresServer() as server:
        file = load_events(server, event_count)
        csv = measure(str(file))
        postgres = measure("--events-query", "SELECT * FROM events", NEXTPICK_DATABASE=server.url)

    for name, result in (("CSV", csv), ("PostgreSQL", postgres)):
        print(f"{name:<10}  {result.seconds:6.1f} s  {result.peak_megabytes:6,.0f} MiB")
    time_ratio = postgres.seconds / csv.seconds
    memory_ratio = postgres.peak_megabytes / csv.peak_megabytes
    print(f"{'Ratio':<10}  {time_ratio:6.2f}    {memory_ratio:6.2f}")
    if postgres.summary != csv.summary:
        sys.exit("The summaries differ.")
    if max(time_ratio, memory_ratio) > MAX_RATIO:
        sys.exit(f"PostgreSQL took over {MAX_RATIO} times the time or the memory.")


if __name__ == "__main__":
    main()
