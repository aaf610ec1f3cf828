import json
import subprocess
import sys

import pytest

from nextpick.versions.registry import Registry
from tests.conftest import STEPS
from tests.support.processes import environment, free_port


def test_two_processes_train_one_version_as_well_as_one(tmp_path, shop_files, trained):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", "nextpick"]
    train = ["train", *shop_files, "--home", tmp_path, "--steps", STEPS, "--json"]
    command = list(map(str, torchrun + train))
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    shared, registry = json.loads(done.stdout), Registry(str(tmp_path / "models"))
    assert registry.names() == [shared["version"]]
    facts = registry.manifest(shared["version"]).facts
    for path in ("sasrec", "two_tower"):
        assert facts["training"][path]["processes"] == facts["catch_up"][path]["processes"] == 2
        two, one = (r["validation"]["modes"]["hide"]["ndcg@10"][path] for r in (shared, trained[1]))
        assert two == pytest.approx(one, abs=0.05)
