"""Renders the evaluation report as one self-contained HTML page, from the files in templates/."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.user_metrics import HR, NDCG
from nextpick_training.report import plots, text
from nextpick_training.report.item_map import build_item_map
from nextpick_training.report.runs import SeedRun
from nextpick_training.report.samples import sample_users
from nextpick_training.report.summary import PIPELINE_ROW, EvaluationSummary


def render_page(
    summary: EvaluationSummary, holdout: Holdout, seed_run: SeedRun, source: str
) -> str:
    """Return the report's HTML. `source` names the evaluated data in the page's title.

    The training curves, the sample users' lists and the item map are those of `seed_run`.
    """
    # The summary lists the paths best first.
    personal_paths = [
        row for row in summary["results"] if row in PATHS and row not in NON_PERSONAL_PATHS
    ]
    best_vector_path = next(path for path in personal_paths if path in seed_run.vectors)
    template = _build_environment().get_template("page.html")
    with plots.page_style():
        return template.render(
            summary=summary,
            source=source,
            seed_run=seed_run,
            outcome=text.describe_outcome(summary),
            baseline=text.baseline_row(summary),
            margin=text.describe_margin(summary),
            best_path=personal_paths[0],
            samples=sample_users(holdout, seed_run.lists[PIPELINE_ROW]),
            item_map=build_item_map(holdout, seed_run, best_vector_path),
            task_table=text.task_table,
            plots=plots,
            metric_titles=text.METRIC_TITLES,
            HR=HR,
            NDCG=NDCG,
        )


def _build_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_metric=text.format_metric,
        format_interval=text.format_interval,
        format_count=text.format_count,
    )
    return environment
