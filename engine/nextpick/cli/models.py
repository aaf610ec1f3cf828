"""`nextpick models`."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from nextpick.cli.options import Common
from nextpick.cli.root import spread_groups
from nextpick.cli.tables import text_table
from nextpick.versions.overview import overview
from nextpick.versions.registry import Registry
from nextpick.versions.restoring import Restoration

models = Typer(
    name="models", help="Manage model versions.", add_completion=False, no_args_is_help=True
)


@models.command("list")
@spread_groups
def list_versions(common: Common) -> None:
    """List the published versions, oldest first."""
    registry = Registry.of(common.settings())
    document = overview(registry)
    headings = ("version", "", "events", "users", "items", "validation NDCG@10", "gate")
    common.show(
        document,
        text_table(headings, map(_row, document["versions"]))
        if document["versions"]
        else f"There are no versions in {registry.url}. Run `nextpick train EVENTS` to make one.",
    )


@models.command()
@spread_groups
def promote(
    version: Annotated[str, Argument(help="A name from `models list`.")], common: Common
) -> None:
    """Make a published version the live one."""
    Registry.of(common.settings()).promote(version)
    common.show({"version": version, "promoted": True}, f"Version {version} is live")


@models.command()
@spread_groups
def rollback(common: Common) -> None:
    """Go back to the version that was live before. Live events stay.

    So does the catalogue, unless an items file has since lost columns or most of its rows.
    """
    restored: list[Restoration] = []
    version = Registry.of(common.settings()).rollback(on_restore=restored.append)
    source = restored[0].source if restored else None
    lines = [f"Version {version} is live", *(each.describe() for each in restored)]
    common.show(
        {"version": version, "promoted": True, "restored_catalogue": source}, "\n".join(lines)
    )


@models.command("restore-catalogue")
@spread_groups
def restore_catalogue(
    common: Common,
    version: Annotated[
        str | None,
        Argument(
            help="The version whose catalogue comes back.",
            show_default="the last before a file lost columns or most of its rows",
        ),
    ] = None,
) -> None:
    """Bring back an earlier catalogue. The models and edits through the API stay."""
    restoration = Registry.of(common.settings()).restore_catalogue(version)
    common.show({"restored_catalogue": restoration.source}, restoration.describe())


@models.command()
@spread_groups
def prune(
    common: Common,
    keep: Annotated[
        int | None, Option(metavar="N", help="How many of the newest stay.", show_default="5")
    ] = None,
) -> None:
    """Delete old versions. The live one stays, and so does any that is in use."""
    settings = common.settings(keep_versions=keep)
    registry = Registry.of(settings)
    removed = registry.prune(settings.keep_versions, settings.versions_on_trial)
    text = f"Deleted {', '.join(removed)}" if removed else "There is nothing to delete"
    common.show({"removed": removed, "kept": registry.names()}, text)


def _row(version: dict[str, Any]) -> list[str]:
    name = [version["version"], "live" if version["live"] else ""]
    if "error" in version:
        return [*name, "", "", "", version["error"]]
    counts = [f"{version['data'][key]:,}" for key in ("events", "users", "catalogue")]
    score = version["metrics"]["ndcg@10"]
    return [
        *name,
        *counts,
        "" if score is None else f"{score:.4f} ({version['validation']['split']})",
        version["gate"]["verdict"] if version["gate"] else "",
    ]
