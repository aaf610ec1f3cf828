"""From a trained network to the plain files that serve it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nextpick.data.arrays import Array, save_arrays
from nextpick.errors import NextpickError
from nextpick.recall.context import Batch
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from nextpick_training.common.context import FitContext
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.nn.base import Network
from nextpick_training.sampling.sequences import WindowCutter

CHECKED_HISTORIES, CHECKED_ITEMS = 32, 20_000
TOLERANCE = 1e-3


@torch.no_grad()
def export_network(net: Network[Any], context: FitContext) -> None:
    """Write the tables and graphs, and fail unless the engine gets from them what torch gets."""
    net.cpu().eval()
    save_arrays(
        context.folder, **{name: table.numpy() for name, table in net.export_arrays().items()}
    )
    for name, (module, example) in net.export_modules().items():
        _write_graph(module.eval(), example, context.folder / f"{name}.onnx")
    check_export(net, context)


def _write_graph(module: nn.Module, example: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes a fraction of its successor's time.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": dict(enumerate(("rows", "length")[: example.dim() - 1]))},
            do_constant_folding=False,  # Weights keep their names, and onnxruntime folds anyway.
            opset_version=20,
            dynamo=False,
        )


@torch.no_grad()
def check_export(net: Network[Any], context: FitContext) -> None:
    path = PATHS[context.name](context.folder, context.tie_breakers, net.options)
    assert isinstance(path, VectorPath)
    log = context.events
    events = np.flatnonzero(log.positions > 0)
    events = events[np.linspace(0, len(events) - 1, CHECKED_HISTORIES).astype(int)]
    histories = [
        HeldOutCase(log.users[at], at, log.items[at : at + 1]).context(log) for at in events
    ]
    batch = Batch([replace(each, weights=None) for each in histories])

    spread = np.linspace(0, net.items.size - 1, CHECKED_ITEMS).astype(int)
    rows, features = np.append(np.union1d(spread, batch.items), -1), context.item_features
    served = path.build_item_arrays(features.take(rows), path.learned_rows(features)[rows])[
        "vectors"
    ]
    _compare(
        context.name,
        "item vectors",
        served[:-1],
        net.item_vectors(net.to_tensor(rows[:-1])).numpy(),
    )

    path.arrays["vectors"] = np.zeros((len(features.tokens), served.shape[1]), np.float32)
    path.arrays["vectors"][rows] = served
    expected = net.query_vectors(WindowCutter(log).cut_before(events, net.window)).numpy()
    _compare(context.name, "queries", path.encode(batch)[0], expected)


def _compare(name: str, what: str, served: Array, trained: Array) -> None:
    error = float(np.abs(served - trained).max())
    if not error <= TOLERANCE * max(float(np.abs(trained).max()), 1):
        raise NextpickError(
            f"The exported {name} disagrees with torch: {what} differ by {error:g}."
        )
