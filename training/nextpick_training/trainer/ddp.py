"""Several processes that each take part of every batch, and so learn as one would.

The leader's stages are processes that come and go, so a group is formed for each network. They
find each other through torchrun's store. Running this module tells the helpers to end.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.base import Network

POLL_SECONDS = 0.1


class _Loss(nn.Module):
    def __init__(self, net: Network[Any]) -> None:
        super().__init__()
        self.net = net

    def forward(self, batch: Any) -> torch.Tensor:
        return self.net.loss(batch)


def make_distributed_loss(net: Network[Any]) -> Callable[[Any], torch.Tensor]:
    """Its gradients are the mean of the team's, if there is a team."""
    if not distributed.is_initialized():
        return net.loss
    return DistributedDataParallel(
        _Loss(net), forward_sync_buffers=False, find_unused_parameters=True
    )


def broadcast_from_leader(own: bool) -> bool:
    if not distributed.is_initialized():
        return own
    distributed.broadcast(said := torch.tensor(int(own)), 0)
    return bool(said)


@contextmanager
def process_group(task: Any) -> Iterator[None]:
    """For the leader: the helpers are given the task, and work on it until the block ends."""
    store = _store()
    with _group(store, store.add("tasks", 1)):
        distributed.broadcast_object_list([task], 0, device=torch.device("cpu"))
        yield


def receive_tasks() -> Iterator[Any]:
    """For a helper: it is in the team while it works on each."""
    store, done = _store(), 0
    while not store.add("dismissed", 0):
        if store.add("tasks", 0) == done:
            time.sleep(POLL_SECONDS)
            continue
        with _group(store, done := done + 1):
            distributed.broadcast_object_list(given := [None], 0, device=torch.device("cpu"))
            yield given[0]


@contextmanager
def _group(store: Store, number: int) -> Iterator[None]:
    """Unlike NCCL, gloo also adds up the sparse gradients of large tables."""
    own, (rank, size) = PrefixStore(f"task-{number}", store), ProcessRank.from_environment()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo", store=own, rank=rank, world_size=size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _store() -> Store:
    store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return PrefixStore(f"nextpick-{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)


if __name__ == "__main__":
    _store().add("dismissed", 1)
