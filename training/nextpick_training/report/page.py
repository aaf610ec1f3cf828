"""Filling in the page's template."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.paths import FALLBACK_PATH
from nextpick_training.evaluation import wording
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.measures import HR, NDCG
from nextpick_training.evaluation.summary import COMBINED_ROWS, PIPELINE_ROW, EvaluationSummary
from nextpick_training.evaluation.trial import SeedRun
from nextpick_training.report import plots
from nextpick_training.report.drawing import page_style
from nextpick_training.report.item_map import build_item_map
from nextpick_training.report.samples import sample_users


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
        figure=wording.format_metric, span=wording.format_interval, counted=wording.format_count
    )
    with page_style():
        return environment.get_template("page.html").render(
            summary=summary,
            source=source,
            trial=trial,
            outcome=wording.describe_outcome(summary),
            margin=wording.describe_margin(summary),
            best_path=paths[0],
            samples=sample_users(holdout, trial.lists[PIPELINE_ROW]),
            map=build_item_map(holdout, trial, mapped_path),
            plots=plots,
            titles=wording.METRIC_TITLES,
            HR=HR,
            NDCG=NDCG,
        )
