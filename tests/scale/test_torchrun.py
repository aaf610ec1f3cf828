import json
import subprocess
import sys

import numpy as np
import pytest

from nextpick.registry.registry import Registry
from tests.conftest import STEPS
from tests.deployment.definitions import ROOT
from tests.support.processes import environment, free_port


def torchrun(*module):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", *module]
    options = {"cwd": ROOT, "env": environment(), "capture_output": True, "text": True}
    done = subprocess.run(list(map(str, command)), timeout=600, **options)
    assert done.returncode == 0, done.stderr
    assert "deprecated" not in done.stderr
    return done.stdout


def test_processes_with_different_examples_take_the_same_steps(tmp_path):
    torchrun("tests.scale.teammate", tmp_path)
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    assert first.any()
    np.testing.assert_array_equal(first, second)


def test_two_processes_train_one_version_as_well_as_one(tmp_path, shop_files, trained):
    train = "train", *shop_files, "--home", tmp_path, "--steps", STEPS, "--json"
    shared, registry = json.loads(torchrun("nextpick", *train)), Registry(str(tmp_path / "models"))
    assert registry.version_names() == [shared["version"]]
    metadata = registry.manifest(shared["version"]).metadata
    for path in ("sasrec", "two_tower"):
        assert metadata.training[path]["processes"] == metadata.catch_up[path]["processes"] == 2
        two, one = (r["validation"]["modes"]["hide"]["ndcg@10"][path] for r in (shared, trained[1]))
        assert two == pytest.approx(one, abs=0.05)
