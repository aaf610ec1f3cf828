"""Fresh requests a second from one worker on one core, beside an empty FastAPI route.

    python benchmarks/throughput.py HOME [--store URL]

Needs Linux, two cores and `wrk`. Both servers run on one core, in turns, and wrk on the other.
"""

import argparse
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import httpx
import psutil

from nextpick.data.dataset import Dataset
from nextpick.versions.layout import Layout
from nextpick.versions.registry import Registry

HERE = Path(__file__).parent
ROUNDS, CONNECTIONS = 3, 16


@contextmanager
def server(core: int, *arguments: str) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = ["taskset", "-c", str(core), sys.executable, "-m", *arguments, "--port", str(port)]
    with subprocess.Popen(command) as process:
        try:
            while not is_ready(url):
                if process.poll() is not None:
                    sys.exit(f"{arguments[0]} did not start")
                time.sleep(0.2)
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


def is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    return False


def rate(url: str, core: int, seconds: int, id_files: list[Path], seed: int) -> float:
    load = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", HERE / "fresh_requests.lua"]
    command = ["taskset", "-c", core, *load, url, "--", *id_files, seed]
    output = subprocess.check_output(list(map(str, command)), text=True)
    per_second, errors = re.findall(r"RESULT (\S+) (\d+)", output)[0]
    if int(errors):
        sys.exit(f"{errors} requests to {url} failed")
    return float(per_second)


def write_ids(home: Path, folder: Path) -> list[Path]:
    registry = Registry(str(home / "models"))
    data = Dataset.load(Layout(registry.verified(registry.require_live())).data)
    for name, table in (("users", data.users), ("items", data.items)):
        (folder / name).write_text("\n".join(quote(id_, safe="") for id_ in table.ids))
    return [folder / "users", folder / "items"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--store")
    parser.add_argument("--seconds", type=int, default=5)
    args = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("wrk is missing. Install it with: sudo apt-get install wrk")
    serving_core, loading_core, *_ = sorted(os.sched_getaffinity(0))
    store = ["--store", args.store] if args.store else []
    yardstick = ["uvicorn", "empty_app:app", "--app-dir", str(HERE), "--log-level", "warning"]
    with (
        TemporaryDirectory() as folder,
        server(serving_core, "nextpick", "serve", "--home", str(args.home), *store) as (
            url,
            worker,
        ),
        server(serving_core, *yardstick, "--no-access-log", "--no-proxy-headers") as (empty, _),
    ):
        ids, shares = write_ids(args.home, Path(folder)), []
        for seed in range(ROUNDS):
            ours, base = (rate(to, loading_core, args.seconds, ids, seed) for to in (url, empty))
            shares.append(ours / base)
            print(f"nextpick {ours:,.0f}/s, empty route {base:,.0f}/s: {shares[-1]:.1%}")
        memory = worker.memory_info().rss / 1e6
        print(f"median {statistics.median(shares):.1%}, resident memory {memory:.0f} MB")


if __name__ == "__main__":
    main()
