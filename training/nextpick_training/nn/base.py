"""The interface that the training loop, validation and export need from a network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.data.arrays import Array, Ints
from nextpick_training.nn.embeddings import EntityEmbedding
from nextpick_training.sampling.sequences import HistoryWindows

BatchT = TypeVar("BatchT")


class Network(nn.Module, ABC, Generic[BatchT]):
    """A torch model that scores an item by the dot product of a query vector and an item vector.

    `BatchT` is the type of the batches that its sampler yields.
    """

    items: EntityEmbedding
    window: int
    """How many of the latest items a query reads."""
    options: Mapping[str, float] | None = None
    """The options of the engine's recall path, if `query_vectors` depends on any."""

    @abstractmethod
    def loss(self, batch: BatchT) -> Tensor:
        """Return the training loss of one batch, as a scalar."""

    @abstractmethod
    def item_vectors(self, rows: Tensor) -> Tensor:
        """Return [rows, dimensions]: the vectors that a query is multiplied with."""

    @abstractmethod
    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        """Return [windows, dimensions]: the query after each window's last position."""

    def export_arrays(self) -> dict[str, Tensor]:
        """Return the arrays that the engine's recall path reads, by name."""
        return {
            "item_ids": self.items.ids.weight.detach(),
            "item_tokens": self.items.tokens.detach(),
            "trained": self.items.trained,
        }

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        """Return the modules that the engine runs as ONNX graphs, each with an example input."""
        return {}

    def mark_trained(self, items: Ints, users: Ints) -> None:
        """Record which item and user rows the coming examples will train."""
        self.items.mark_trained(items)

    def embed_items(self, *arrays: Ints) -> list[Tensor]:
        """Return [*array.shape, dimensions] of item vectors for each array of item rows.

        An item that recurs is computed only once.
        """
        all_rows = np.concatenate(arrays, axis=None)
        unique_rows, inverse = np.unique(all_rows, return_inverse=True)
        unique_vectors = self.item_vectors(self.to_tensor(unique_rows))
        vectors = unique_vectors.index_select(0, self.to_tensor(inverse))
        parts = torch.split(vectors, [array.size for array in arrays])
        return [part.view(*array.shape, -1) for part, array in zip(parts, arrays, strict=True)]

    def to_tensor(self, array: Array) -> Tensor:
        """Return the array as a tensor on this network's device."""
        return torch.as_tensor(array, device=self.items.trained.device)
