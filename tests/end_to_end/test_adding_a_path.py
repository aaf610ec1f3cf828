import os
import shutil
from collections import Counter

from tests.deployment.definitions import ROOT
from tests.end_to_end.test_guide import blocks
from tests.support import shop
from tests.support.processes import nextpick_json


def test_the_documented_path_takes_two_files_and_a_line(tmp_path, shop_files):
    packages = ["training/nextpick_training", "engine/nextpick"]
    examples = blocks("architecture.md", "python")
    for package, folder, code in zip(packages, ["models", "recall/paths"], examples, strict=True):
        shutil.copytree(ROOT / package, tmp_path / package)
        (tmp_path / package / folder / "steady.py").write_text(code)
    names = tmp_path / "engine/nextpick/recall/paths/__init__.py"
    names.write_text(names.read_text().replace("NAMES = (\n", 'NAMES = (\n    "steady",\n'))

    copy = {"PYTHONPATH": os.pathsep.join(str(tmp_path / each) for each in ("engine", "training"))}
    trained = nextpick_json("train", *shop_files, "--home", tmp_path, "--steps", 10, **copy)
    assert "steady" in trained["validation"]["modes"]["hide"]["ndcg@10"]
    (config := tmp_path / "config.toml").write_text("scenarios.own.paths = ['steady']")
    flags = "--home", tmp_path, "--config", config, "--scenario", "own", "--user", "stranger"
    best = nextpick_json("recommend", *flags, **copy)["items"][0]
    days = Counter(item for item, _ in {(item, time // 86_400) for _, item, time in shop.events()})
    assert (best["paths"], days[best["id"]]) == (["steady"], max(days.values()))
