"""Data-parallel training under torchrun: each process takes a part of every batch.

The leader runs each stage in a new process, so a process group is formed for each network. The
leader sends the workers a task through that group, and they find each other through torchrun's
key-value store. Running this module tells the workers to exit.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import distributed, nn
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.base import Network
from nextpick_training.sampling.base import Sampler

POLL_SECONDS = 0.1
LEADER_RANK = 0

TASK_COUNTER = "tasks"
"""The store's count of the tasks that the leader has announced."""
EXIT_COUNTER = "dismissed"
"""The store's counter that becomes positive when the workers are to exit."""


class TrainingTask(NamedTuple):
    """All that a worker needs to train one network together with the leader."""

    net: Network[Any]
    sampler: Sampler[Any]
    learning_rate: float
    seed: int
    device: str


@contextmanager
def process_group(task: TrainingTask) -> Iterator[None]:
    """In the leader, send the workers a task, and stay in a group with them for the block."""
    store = _connect_to_store()
    task_number = store.add(TASK_COUNTER, 1)
    with _join_group(store, task_number):
        distributed.broadcast_object_list([task], src=LEADER_RANK, device=torch.device("cpu"))
        yield


def receive_tasks() -> Iterator[TrainingTask]:
    """In a worker, yield each task that the leader sends, while in the group for that task."""
    store = _connect_to_store()
    task_number = 0
    while not _read_counter(store, EXIT_COUNTER):
        if _read_counter(store, TASK_COUNTER) == task_number:
            time.sleep(POLL_SECONDS)
            continue
        task_number += 1
        with _join_group(store, task_number):
            received: list[Any] = [None]
            distributed.broadcast_object_list(received, src=LEADER_RANK, device=torch.device("cpu"))
            yield received[0]


def make_distributed_loss(net: Network[Any]) -> Callable[[Any], torch.Tensor]:
    """Return the network's loss function. In a process group, its gradients are averaged."""
    if not distributed.is_initialized():
        return net.loss
    return DistributedDataParallel(
        _LossModule(net), forward_sync_buffers=False, find_unused_parameters=True
    )


def broadcast_from_leader(flag: bool) -> bool:
    """Return the leader's value of `flag` in every process of the group."""
    if not distributed.is_initialized():
        return flag
    shared = torch.tensor(int(flag))
    distributed.broadcast(shared, src=LEADER_RANK)
    return bool(shared)


class _LossModule(nn.Module):
    """Makes a network's loss its `forward`, the only method that DistributedDataParallel wraps."""

    def __init__(self, net: Network[Any]) -> None:
        super().__init__()
        self.net = net

    def forward(self, batch: Any) -> torch.Tensor:
        return self.net.loss(batch)


@contextmanager
def _join_group(store: Store, task_number: int) -> Iterator[None]:
    task_store = PrefixStore(f"task-{task_number}", store)
    rank, world_size = ProcessRank.from_environment()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # Unlike NCCL, gloo also adds up the sparse gradients of large tables.
    distributed.init_process_group("gloo", store=task_store, rank=rank, world_size=world_size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _connect_to_store() -> Store:
    store = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return PrefixStore(f"nextpick-{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)


def _read_counter(store: Store, key: str) -> int:
    """Read a counter by adding zero to it, since `get` would wait for the key to exist."""
    return store.add(key, 0)


if __name__ == "__main__":
    _connect_to_store().add(EXIT_COUNTER, 1)
