"""`nextpick models`."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from nextpick.cli.options import Common
from nextpick.cli.root import spread_groups
from nextpick.cli.tables import text_table
from nextpick.versions.overview import overview
from nextpick.versions.registry import Registry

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
    """Go back to the version that was live before. The catalogue and live events stay."""
    version = Registry.of(common.settings()).rollback()
    common.show({"version": version, "promoted": True}, f"Version {version} is live")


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
