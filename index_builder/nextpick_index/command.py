"""`nextpick index`: the batch rebuild job."""

import json
import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Settings
from nextpick.making.runs import Run, exclusive_run
from nextpick.making.stages import run_stages
from nextpick.making.workspace import Plan, open_workspace
from nextpick.terminal import warn
from nextpick.versions.manifest import Manifest
from nextpick.versions.registry import Registry


def index(
    common: Common,
    items: Annotated[Path | None, Option(metavar="FILE", help="A newer items file.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's encoding, if not UTF-8.")
    ] = None,
    item_col: Annotated[str | None, Option(metavar="NAME", help="Its column of IDs.")] = None,
) -> None:
    """Publish the live models with new and edited items embedded and indexed, without training."""
    settings = common.settings(items=items, encoding=encoding, item_col=item_col)
    Registry.of(settings).require_live()
    with exclusive_run(settings) as run:
        base = run.registry.require_live()
        manifest = _reindex(base, run, settings)
        promoted = run.registry.promote(manifest.version, replacing=base)
    if not promoted:
        warn("Another version went live meanwhile, and stays live. Run `nextpick index` again.")
    indexes = manifest.facts["indexes"]
    catalogue = manifest.facts["data"]["catalogue"]
    if unindexed := catalogue - max(
        (each["items"] for each in indexes.values()), default=catalogue
    ):
        warn(
            f"{unindexed:,} items have no events and no attribute that the models know, so only "
            "`popular` can list them, last. Train again with --items to learn their attributes."
        )
    rows = [(name, each["kind"], each["items"], each["recall"]) for name, each in indexes.items()]
    common.show(
        {"version": manifest.version, "promoted": promoted, "indexes": indexes},
        f"{text_table(('path', 'index', 'items', 'recall@100'), rows)}\n\n"
        f"Version {manifest.version} is {'live' if promoted else 'published'}",
    )


def _reindex(base: str, run: Run, settings: Settings) -> Manifest:
    registry = run.registry
    feed = json.dumps(list(run.store.feed()))
    with open_workspace(registry.drafts) as workspace:
        workspace.feed.write_text(feed)
        hold = registry.hold(base)
        shutil.copytree(hold.folder, workspace.draft.root)
        facts = registry.manifest(base).facts
        facts.update(reindexed_from=base, seconds={})
        facts.pop("gate", None)
        if "exact_search_limit" in settings.model_fields_set:
            facts["config"]["exact_search_limit"] = settings.exact_search_limit
        workspace.begin(Plan(settings=settings), **facts)
        run_stages(workspace, "read_items", "index")
        return registry.publish(workspace.draft.root, workspace.facts())
