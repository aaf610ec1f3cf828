"""Filling in the page's template."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.recall.paths import FALLBACK_PATH
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.user_metrics import HR, NDCG
from nextpick_training.report import plots, text
from nextpick_training.report.item_map import build_item_map
from nextpick_training.report.plots import page_style
from nextpick_training.report.runs import SeedRun
from nextpick_training.report.samples import sample_users
from nextpick_training.report.summary import COMBINED_ROWS, PIPELINE_ROW, EvaluationSummary


def render_page(summary: EvaluationSummary, holdout: Holdout, trial: SeedRun, source: str) -> str:
    """The curves, the sample users' lists and the map are those of `trial`."""
    paths = [row for row in summary["results"] if row not in (*COMBINED_ROWS, FALLBACK_PATH)]
    mapped_path = next(path for path in paths if path in trial.vectors)
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=text.format_metric, span=text.format_interval, counted=text.format_count
    )
    with page_style():
        return environment.get_template("page.html").render(
            summary=summary,
            source=source,
            trial=trial,
            outcome=text.describe_outcome(summary),
            margin=text.describe_margin(summary),
            best_path=paths[0],
            samples=sample_users(holdout, trial.lists[PIPELINE_ROW]),
            map=build_item_map(holdout, trial, mapped_path),
            plots=plots,
            titles=text.METRIC_TITLES,
            HR=HR,
            NDCG=NDCG,
        )
