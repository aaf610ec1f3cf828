"""What every plot shares: one look, and SVG that can stand inside the page."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

TEXT_COLOUR, MUTED_COLOUR, FAINT_COLOUR, GRID_COLOUR = "#1f2933", "#5f6b7a", "#aab3bf", "#e6e9ed"
BLUE, ORANGE = "#1d63b8", "#c9680a"
PLOT_WIDTH = 4.0
"""In inches: about a phone's width, so that a plot's text is readable wherever it is shown."""

PLOT_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nextpick",
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": GRID_COLOUR,
    "xtick.color": FAINT_COLOUR,
    "xtick.labelcolor": MUTED_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "ytick.left": False,
}


@contextmanager
def page_style() -> Iterator[None]:
    """Plots are drawn inside this, so that nobody's matplotlibrc changes them."""
    with style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def to_inline_svg(figure: Figure) -> Markup:
    """matplotlib escapes the text. Its groups' IDs go, as they would repeat from plot to plot."""
    file = StringIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=nothing, transparent=True)
    text = file.getvalue()
    return Markup(re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :]))
