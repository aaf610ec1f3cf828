"""Exporting a trained network as arrays and ONNX graphs, which are served without torch."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nextpick.data.arrays import Array, Ints, save_arrays
from nextpick.data.events import EventLog
from nextpick.data.ids import UNKNOWN
from nextpick.errors import NextpickError
from nextpick.recall.context import Batch
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from nextpick_training.common.context import FitContext
from nextpick_training.common.splits import HeldOutCase
from nextpick_training.nn.base import Network
from nextpick_training.sampling.sequences import WindowCutter

CHECKED_HISTORIES = 32
CHECKED_ITEMS = 20_000
TOLERANCE = 1e-3
"""The greatest difference allowed, as a share of the greatest value if that is over 1."""


@torch.no_grad()
def export_network(net: Network[Any], context: FitContext) -> None:
    """Write the arrays and graphs, and fail unless the engine gets from them what torch gets."""
    net.cpu().eval()
    arrays = {name: tensor.numpy() for name, tensor in net.export_arrays().items()}
    save_arrays(context.folder, **arrays)
    for name, (module, example) in net.export_modules().items():
        _write_onnx(module.eval(), example, context.folder / f"{name}.onnx")
    check_export(net, context)


@torch.no_grad()
def check_export(net: Network[Any], context: FitContext) -> None:
    """Load the exported path as the engine does, and compare a sample of its vectors with torch's.

    Raises NextpickError if the item vectors or the queries differ.
    """
    path = PATHS[context.name](context.folder, context.tie_breakers, net.options)
    assert isinstance(path, VectorPath)
    log = context.events
    features = context.item_features

    predictable = np.flatnonzero(log.positions > 0)
    events = predictable[_evenly_spaced(len(predictable), CHECKED_HISTORIES)]
    batch = _histories_before(log, events)

    # The queries below need the vectors of the histories' items, and the engine needs UNK's last.
    item_rows = np.union1d(_evenly_spaced(net.items.size, CHECKED_ITEMS), batch.items)
    rows = np.append(item_rows, UNKNOWN)
    item_arrays = path.build_item_arrays(features.take(rows), path.learned_rows(features)[rows])
    served_vectors = item_arrays["vectors"]
    torch_vectors = net.item_vectors(net.to_tensor(item_rows)).numpy()
    _require_close(context.name, "item vectors", served_vectors[:-1], torch_vectors)

    path.arrays["vectors"] = np.zeros((len(features.tokens), served_vectors.shape[1]), np.float32)
    path.arrays["vectors"][rows] = served_vectors
    windows = WindowCutter(log).cut_before(events, net.window)
    torch_queries = net.query_vectors(windows).numpy()
    served_queries, _ = path.encode(batch)
    _require_close(context.name, "queries", served_queries, torch_queries)


def _write_onnx(module: nn.Module, example: torch.Tensor, file: Path) -> None:
    # Every axis of the input may vary in size but the last, which holds the features.
    varying_axes = ("rows", "length")[: example.dim() - 1]
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes a fraction of its successor's time.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (example,),
            file,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": dict(enumerate(varying_axes))},
            do_constant_folding=False,  # Weights keep their names, and onnxruntime folds anyway.
            opset_version=20,
            dynamo=False,
        )


def _evenly_spaced(length: int, count: int) -> Ints:
    """Return `count` indices from 0 to `length - 1`, with repeats if there are too few."""
    return np.linspace(0, length - 1, count).astype(int)


def _histories_before(log: EventLog, events: Ints) -> Batch:
    """Return the history before each event, without the weights that torch's queries ignore."""
    contexts = []
    for event in events:
        case = HeldOutCase(log.users[event], start=event, targets=log.items[event : event + 1])
        contexts.append(replace(case.context(log), weights=None))
    return Batch(contexts)


def _require_close(path_name: str, description: str, served: Array, trained: Array) -> None:
    error = float(np.abs(served - trained).max())
    scale = max(float(np.abs(trained).max()), 1)
    if not error <= TOLERANCE * scale:  # Written so that NaN fails too.
        raise NextpickError(
            f"The exported {path_name} disagrees with torch: {description} differ by {error:g}."
        )
