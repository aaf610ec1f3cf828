"""The path in docs/architecture.md, added to a copy of the source just as the page says."""

import json
import os
import shutil
from collections import Counter

from tests.deployment.definitions import ROOT
from tests.end_to_end.test_guide import blocks
from tests.support import shop
from tests.support.processes import Service, nextpick, nextpick_json

WEEK_SECONDS = 7 * 86_400


def add_documented_path(root):
    """Copy the source and add the path. Return the variables that make a command run the copy."""
    packages = {"engine/nextpick": "recall/paths", "training/nextpick_training": "models"}
    examples = blocks("architecture.md", "python")
    for (package, folder), code in zip(packages.items(), examples, strict=True):
        shutil.copytree(ROOT / package, root / package)
        (root / package / folder / "steady.py").write_text(code)
    registry = root / "engine/nextpick/recall/paths/__init__.py"
    text = registry.read_text().replace("    Popular,\n", "    Popular,\n    Steady,\n")
    registry.write_text("from nextpick.recall.paths.steady import Steady\n" + text)
    folders = [str(root / "engine"), str(root / "training"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def test_the_documented_path_takes_two_files_and_a_registry_entry(tmp_path, shop_files):
    variables = add_documented_path(tmp_path)
    config = tmp_path / "config.toml"
    flags = ("--home", tmp_path / "home", "--config", config)

    config.write_text("steady.period = 7")
    refused = nextpick("train", *shop_files, *flags, status=2, **variables)
    assert "steady.period: there is no such setting" in refused.stderr

    config.write_text("steady.period_days = 2")
    weekly = variables | {"NEXTPICK_STEADY__PERIOD_DAYS": "7"}
    trained = nextpick_json("train", *shop_files, *flags, "--steps", 10, **weekly)
    assert "steady" in trained["validation"]["modes"]["hide"]["ndcg@10"]
    (manifest,) = tmp_path.glob("home/models/versions/*/manifest.json")
    assert json.loads(manifest.read_text())["facts"]["config"]["steady"] == {"period_days": 7}

    with Service(*flags, **variables) as service:
        site = service.http.get("/console/api/site").json()
        query = {"user": "stranger", "k": shop.ITEMS}
        alone = service.http.get("/recommend", params=query | {"paths": "steady"}).json()["items"]
        cold_start = service.http.get("/recommend", params=query).json()["items"]

    assert "steady" in site["paths"]
    assert site["path_descriptions"]["steady"] == "Chosen day after day"

    # The setting made the path count weeks, so its list is in the order of those counts.
    item_weeks = {(item, time // WEEK_SECONDS) for _, item, time in shop.events()}
    week_counts = Counter(item for item, _ in item_weeks)
    listed_counts = [week_counts[item["id"]] for item in alone]
    assert listed_counts == sorted(week_counts.values(), reverse=True)
    assert all(item["paths"] == ["steady"] for item in alone)

    # The use made it join the popular items in a stranger's list.
    assert {"steady", "popular"} <= {path for item in cold_start for path in item["paths"]}
