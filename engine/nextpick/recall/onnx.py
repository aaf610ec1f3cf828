"""Running an exported ONNX graph."""

import os
from pathlib import Path

# onnxruntime reports its use to its maker unless this is set when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from nextpick.data.arrays import Floats


def open_session(graph: Path | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    """Load a graph that runs on the CPU. With one thread, it runs on the caller's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxGraph:
    """A graph with one input, `x`, and one output, run on the calling thread."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path.read_bytes())

    def __call__(self, x: Floats) -> Floats:
        result: Floats = self._session.run(["y"], {"x": x})[0]
        return result
