"""The memory that it takes to move a large version through a bucket."""

import os
import subprocess
import sys

from nextpick.registry.registry import Registry
from tests.support.load import figure, sized
from tests.support.processes import environment

FILE_MEGABYTES = sized([260], [700, 400, 100, 95, 95, 50, *[15] * 4])
MAX_GROWTH_MEGABYTES = 200
VERSION = "20200101-000000-0"

# It prints by how many megabytes the transfer made the process grow at most.
TRANSFER = """
import sys
from pathlib import Path
import psutil
from nextpick.registry.metadata import RunMetadata
from nextpick.registry.publishing import seal_and_put
from nextpick.registry.registry import Registry
from nextpick.util.periodic import run_periodically

url, name, home, *draft = sys.argv[1:]
registry = Registry(url, Path(home))
registry.version_names()
sizes = [psutil.Process().memory_info().rss]
with run_periodically(lambda: sizes.append(psutil.Process().memory_info().rss), seconds=0.005):
    if draft:
        seal_and_put(registry.backend, Path(draft[0]), "versions", name, RunMetadata())
    else:
        registry.lock_version(name)
print((max(sizes) - sizes[0]) / 1e6)
"""


def growth(*arguments):
    command = [sys.executable, "-c", TRANSFER, *arguments]
    return float(subprocess.check_output(command, env=environment(), timeout=600))


def test_a_large_version_is_published_and_fetched_in_bounded_memory(storage, tmp_path):
    (draft := tmp_path / "draft").mkdir()
    for number, megabytes in enumerate(FILE_MEGABYTES):
        with (draft / f"{number}.npy").open("wb") as file:
            file.writelines([os.urandom(10**6)] * megabytes)
    url = storage.new_url()
    for name, grown in [
        ("publish", growth(url, VERSION, tmp_path / "trainer", draft)),
        ("fetch", growth(url, VERSION, tmp_path / "machine")),
    ]:
        figure(f"memory to {name} {sum(FILE_MEGABYTES):,} MB, MB", grown)
        assert grown < MAX_GROWTH_MEGABYTES, name
    fetched = tmp_path.glob("machine/**/*.npy")
    assert sum(file.stat().st_size for file in fetched) == sum(FILE_MEGABYTES) * 10**6
    for home in ("trainer", "machine"):
        Registry(url, tmp_path / home).backend.discard(f"versions/{VERSION}")
