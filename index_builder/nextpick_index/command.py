"""`nextpick index`: the batch rebuild job."""

import json
import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.catalogue.losses import describe_losses, format_loss_refusal
from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.errors import RefusedError
from nextpick.registry.manifest import Manifest
from nextpick.registry.registry import Registry
from nextpick.stages.run import ExclusiveRun, exclusive_run
from nextpick.stages.runner import run_stages
from nextpick.stages.workspace import RunPlan, open_workspace
from nextpick.util.console import text_table, warn


def index(
    common: CommonOptions,
    items: Annotated[Path | None, Option(metavar="FILE", help="A newer items file.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's encoding, if not UTF-8.")
    ] = None,
    item_col: Annotated[str | None, Option(metavar="NAME", help="Its column of IDs.")] = None,
    force: Annotated[
        bool, Option("--force", help="Take a file that has lost columns or most of its rows.")
    ] = False,
) -> None:
    """Publish the live models with new and edited items embedded and indexed, without training."""
    settings = common.settings(items=items, encoding=encoding, item_col=item_col)
    Registry.from_settings(settings).require_live_version()
    with exclusive_run(settings) as run:
        base = run.registry.require_live_version()
        catalogue_before = run.registry.pointer(fresh=True).catalogue
        manifest = _reindex(base, run, settings, force)
        promoted = run.registry.promote(manifest.version, base, catalogue_before)
    if not promoted:
        warn("The live version or the catalogue was changed meanwhile. Run `nextpick index` again.")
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
    common.print_result(
        {
            "version": manifest.version,
            "promoted": promoted,
            "indexes": indexes,
            **run.cleanup_counts,
        },
        f"{text_table(('path', 'index', 'items', 'recall@100'), rows)}\n\n"
        f"Version {manifest.version} is {'live' if promoted else 'published'}",
    )


def _reindex(base: str, run: ExclusiveRun, settings: Settings, force: bool) -> Manifest:
    registry = run.registry
    feed = json.dumps(list(run.store.read_feed()))
    with open_workspace(registry.drafts) as workspace:
        workspace.feed_file.write_text(feed)
        hold = registry.lock_version(base)
        shutil.copytree(hold.folder, workspace.draft.root)
        facts = registry.manifest(base).facts
        facts.update(reindexed_from=base, seconds={})
        facts.pop("gate", None)
        if "exact_search_limit" in settings.model_fields_set:
            facts["config"]["exact_search_limit"] = settings.exact_search_limit
        workspace.initialise(RunPlan(settings=settings), **facts)
        run_stages(workspace, "read_items")
        if lost := workspace.read_metadata()["item_losses"]:
            if not force:
                raise RefusedError(format_loss_refusal(lost))
            warn(
                f"The items file has lost {describe_losses(lost)}, and is taken because of --force."
            )
        run_stages(workspace, "index")
        return registry.publish(workspace.draft.root, workspace.read_metadata())
