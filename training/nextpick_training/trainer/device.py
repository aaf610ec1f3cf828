"""Choosing between the CPU and a GPU."""

import functools

import torch

from nextpick.errors import InputError
from nextpick.util.console import warn


@functools.cache
def choose_device(setting: str) -> str:
    """Return the torch device for the `device` setting: "cpu", "cuda" or "auto".

    The choice is made once in a process, so that any warning is printed once.
    """
    if setting == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if setting == "cuda":
            raise InputError(
                'device is "cuda", but torch finds no CUDA device. '
                'Install a CUDA build of torch, or set device to "auto".'
            )
        return "cpu"
    failure = _try_gpu()
    if failure is None:
        return "cuda"
    cause = f"torch {torch.__version__} cannot compute on this GPU ({failure})."
    hint = "To use the GPU, install a build of torch that supports it."
    if setting == "cuda":
        raise InputError(f'device is "cuda", but {cause} {hint} Or set device to "auto".')
    warn(f"Training runs on the CPU, because {cause} {hint}")
    return "cpu"


def _try_gpu() -> str | None:
    """Compute something on the GPU, and return the reason if that fails.

    torch calls a GPU available even if its build has no code for that GPU's architecture.
    """
    try:
        matrix = torch.ones(2, 2, device="cuda")
        (matrix @ matrix).sum().item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None
