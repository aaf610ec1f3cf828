"""The `nextpick models` commands, which manage the published versions."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from nextpick.cli.options import CommonOptions
from nextpick.cli.root import expand_option_groups
from nextpick.registry.overview import describe_versions
from nextpick.registry.registry import Registry
from nextpick.registry.restoring import CatalogueRestoration
from nextpick.util.console import text_table

models = Typer(
    name="models", help="Manage model versions.", add_completion=False, no_args_is_help=True
)


@models.command("list")
@expand_option_groups
def list_versions(common: CommonOptions) -> None:
    """List the published versions, oldest first."""
    registry = Registry.from_settings(common.settings())
    document = describe_versions(registry)
    headings = ("version", "", "events", "users", "items", "validation NDCG@10", "gate")
    if document["versions"]:
        text = text_table(headings, map(_table_row, document["versions"]))
    else:
        text = f"There are no versions in {registry.url}. Run `nextpick train EVENTS` to make one."
    common.print_result(document, text)


@models.command()
@expand_option_groups
def promote(
    version: Annotated[str, Argument(help="A name from `models list`.")], common: CommonOptions
) -> None:
    """Make a published version the live one."""
    registry = Registry.from_settings(common.settings())
    registry.promote(version)
    common.print_result({"version": version, "promoted": True}, f"Version {version} is live")


@models.command()
@expand_option_groups
def rollback(common: CommonOptions) -> None:
    """Go back to the version that was live before. Live events stay.

    So does the catalogue, unless an items file has since lost columns or most of its rows.
    """
    registry = Registry.from_settings(common.settings())
    restorations: list[CatalogueRestoration] = []
    version = registry.rollback(on_restore=restorations.append)
    source = restorations[0].source if restorations else None
    document = {"version": version, "promoted": True, "restored_catalogue": source}
    lines = [f"Version {version} is live"]
    lines += [restoration.describe() for restoration in restorations]
    common.print_result(document, "\n".join(lines))


@models.command("restore-catalogue")
@expand_option_groups
def restore_catalogue(
    common: CommonOptions,
    version: Annotated[
        str | None,
        Argument(
            help="The version whose catalogue comes back.",
            show_default="the last before a file lost columns or most of its rows",
        ),
    ] = None,
) -> None:
    """Bring back an earlier catalogue. The models and edits through the API stay."""
    registry = Registry.from_settings(common.settings())
    restoration = registry.catalogues.restore(version)
    common.print_result({"restored_catalogue": restoration.source}, restoration.describe())


@models.command()
@expand_option_groups
def prune(
    common: CommonOptions,
    keep: Annotated[
        int | None, Option(metavar="N", help="How many of the newest stay.", show_default="5")
    ] = None,
) -> None:
    """Delete old versions. The live one stays, and so does any that is in use."""
    settings = common.settings(keep_versions=keep)
    registry = Registry.from_settings(settings)
    removed = registry.prune(settings.keep_versions, settings.experiment_versions)
    text = f"Deleted {', '.join(removed)}" if removed else "There is nothing to delete"
    common.print_result({"removed": removed, "kept": registry.version_names()}, text)


def _table_row(version: dict[str, Any]) -> list[str]:
    name = version["version"]
    status = "live" if version["live"] else ""
    if "error" in version:
        return [name, status, "", "", "", version["error"]]
    counts = [f"{version['data'][key]:,}" for key in ("events", "users", "catalogue")]
    ndcg = version["metrics"]["ndcg@10"]
    score = "" if ndcg is None else f"{ndcg:.4f} ({version['validation']['split']})"
    live_ndcg = version["metrics"]["live_ndcg@10"]
    if live_ndcg is not None:
        score += f", {live_ndcg:.4f} (replay)"
    return [name, status, *counts, score, _describe_verdict(version)]


def _describe_verdict(version: dict[str, Any]) -> str:
    if not version["gate"]:
        return "reindexed" if version["reindexed_from"] else ""
    verdict: str = version["gate"]["verdict"]
    return f"{verdict}, scores not compared" if "scores" in version["unchecked"] else verdict
