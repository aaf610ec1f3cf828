"""Checks that the `train` extra is installed."""

from importlib.util import find_spec

from nextpick.errors import InputError

TRAINING_PACKAGES = ("torch", "onnx", "scipy", "sparse_dot_topn", "lightgbm")


def require_training_extra(*more_packages: str) -> None:
    """Raise an `InputError` unless training's packages, and any others named, are installed."""
    required = (*TRAINING_PACKAGES, *more_packages)
    missing = [name for name in required if not find_spec(name)]
    if missing:
        raise InputError(
            f"This command needs {', '.join(missing)}, which a plain install leaves out. "
            'Install nextpick with its `train` extra: pip install ".[train]".'
        )
