"""Running an exported ONNX graph."""

import os
from pathlib import Path

# onnxruntime reports its use to its maker unless this is set when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from nextpick.data.arrays import Floats


class OnnxGraph:
    """A graph with one input, `x`, and one output, run on the calling thread."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            path.read_bytes(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, x: Floats) -> Floats:
        result: Floats = self._session.run(["y"], {"x": x})[0]
        return result
