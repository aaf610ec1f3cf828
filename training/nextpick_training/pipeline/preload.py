"""What the fork servers import once for all the stages of a training run."""

from importlib import import_module

import numpy as np

from nextpick.catalogue.mask import ItemMask

SHARED_LOADER = f"{__name__}:load_shared"
LIBRARY_LOADERS = {"torch": f"{__name__}:load_torch", "lightgbm": f"{__name__}:load_lightgbm"}


def load_shared() -> None:
    """Import what most stages use, and call one kernel, since the first call sets up numba."""
    import_module("nextpick_training.pipeline.stages")
    import_module("onnxruntime")
    import_module("scipy.sparse")
    ItemMask.all_except(1, np.zeros(1, np.int32))


def load_torch() -> None:
    """Import torch, and the parts of it that the first export loads."""
    import_module("torch")
    import_module("torch.onnx")
    import_module("onnx")


def load_lightgbm() -> None:
    """Import what fitting the ranker needs."""
    import_module("nextpick_training.ranking.ranker")
    import_module("lightgbm")
