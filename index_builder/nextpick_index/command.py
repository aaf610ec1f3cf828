"""The `nextpick index` command, which rebuilds the live version's indexes without training."""

import json
import os
import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from nextpick.catalogue.losses import describe_losses, format_loss_refusal
from nextpick.cli.options import CommonOptions, DatabaseOptions, TextModelFlag
from nextpick.config.settings import DATABASE_VARIABLE, Settings
from nextpick.errors import InputError, RefusedError
from nextpick.registry.manifest import Manifest
from nextpick.registry.metadata import IndexSummary
from nextpick.registry.registry import Registry
from nextpick.stages.item_texts import embed_texts_for_indexing
from nextpick.stages.run import ExclusiveRun, exclusive_run
from nextpick.stages.runner import StageRunner
from nextpick.stages.workspace import RunPlan, open_workspace
from nextpick.util.console import text_table, warn


def index(
    common: CommonOptions,
    queries: DatabaseOptions,
    items: Annotated[Path | None, Option(metavar="FILE", help="A newer items file.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's encoding, if not UTF-8.")
    ] = None,
    item_id_col: Annotated[str | None, Option(metavar="NAME", help="Its column of IDs.")] = None,
    item_col: Annotated[
        str | None, Option(metavar="NAME", help="The events' column of item IDs.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Take a file that has lost columns or most of its rows.")
    ] = False,
    text_model: TextModelFlag = None,
) -> None:
    """Publish the live models with new and edited items embedded and indexed, without training."""
    settings = common.settings(
        queries,
        items=items,
        encoding=encoding,
        item_id_col=item_id_col,
        item_col=item_col,
        text_model=text_model,
    )
    _prepare_items_query(queries, settings)
    Registry.from_settings(settings).require_live_version()
    with exclusive_run(settings) as run:
        base_version = run.registry.require_live_version()
        catalogue_before = run.registry.pointer(fresh=True).catalogue
        manifest = _publish_reindexed(base_version, run, settings, force)
        promoted = run.registry.promote(manifest.version, base_version, catalogue_before)
    if not promoted:
        warn("The live version or the catalogue was changed meanwhile. Run `nextpick index` again.")

    indexes = manifest.metadata.indexes
    product_count = manifest.metadata.data.catalogue - manifest.metadata.represented_items
    _warn_of_unindexed_items(indexes, catalogue_size=product_count)
    document = {
        "version": manifest.version,
        "promoted": promoted,
        "indexes": {name: summary.model_dump() for name, summary in indexes.items()},
        **run.cleanup_counts,
    }
    status = "live" if promoted else "published"
    text = f"{_index_table(indexes)}\n\nVersion {manifest.version} is {status}"
    common.print_result(document, text)


def _prepare_items_query(flags: DatabaseOptions, settings: Settings) -> None:
    """Check the database's flags, and pass its URL on to the stage that reads the items."""
    if flags.database and not (settings.items_query or settings.items):
        raise InputError("`index` reads only items from a database. Give --items-query.")
    if flags.events_query or flags.users_query:
        warn("`index` runs only the items query. To learn from events and users, run `train`.")
    if settings.database and settings.items_query:
        # The run's plan is a file, which must not hold a password.
        os.environ[DATABASE_VARIABLE] = settings.database


def _publish_reindexed(
    base_version: str, run: ExclusiveRun, settings: Settings, force: bool
) -> Manifest:
    """Copy a version, bring its items up to date, index them, and publish the copy."""
    registry = run.registry
    feed = json.dumps(run.feed.edits())
    with open_workspace(registry.drafts) as workspace, StageRunner() as runner:
        workspace.feed_file.write_text(feed)
        version_lock = registry.lock_version(base_version)
        shutil.copytree(version_lock.folder, workspace.draft.root)

        metadata = registry.manifest(base_version).metadata.copy_for_reindexing(base_version)
        if "exact_search_limit" in settings.model_fields_set:
            metadata.config.exact_search_limit = settings.exact_search_limit
        workspace.initialise(RunPlan(settings=settings), metadata)

        runner.run(workspace, "read_items")
        losses = workspace.read_metadata().item_losses
        if losses:
            if not force:
                raise RefusedError(format_loss_refusal(losses))
            description = describe_losses(losses)
            warn(f"The items file has lost {description}, and is taken because of --force.")
        embed_texts_for_indexing(workspace, registry)
        runner.run(workspace, "index")
        return registry.publish(workspace.draft.root, workspace.read_metadata())


def _warn_of_unindexed_items(indexes: dict[str, IndexSummary], catalogue_size: int) -> None:
    index_sizes = [summary.items for summary in indexes.values()]
    unindexed_count = catalogue_size - max(index_sizes, default=catalogue_size)
    if unindexed_count:
        warn(
            f"{unindexed_count:,} items have no events and no attribute that the models know, so "
            "only `popular` can list them, last. Train again with --items to learn their "
            "attributes."
        )


def _index_table(indexes: dict[str, IndexSummary]) -> str:
    rows = [
        (path_name, summary.kind, summary.items, summary.recall)
        for path_name, summary in indexes.items()
    ]
    return text_table(("path", "index", "items", "recall@100"), rows)
