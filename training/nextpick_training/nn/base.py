"""What the loop, validation and export need from a network."""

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
    items: EntityEmbedding
    window: int
    """How many of the latest items a query reads."""
    options: Mapping[str, float] | None = None
    """The engine path's options that `queries` follows, if it has any."""

    @abstractmethod
    def loss(self, batch: BatchT) -> Tensor: ...

    @abstractmethod
    def item_vectors(self, rows: Tensor) -> Tensor:
        """[rows, dimensions]: what a query is multiplied with."""

    @abstractmethod
    def query_vectors(self, windows: HistoryWindows) -> Tensor:
        """[windows, dimensions]: the query after each window's last position."""

    def export_arrays(self) -> dict[str, Tensor]:
        """The arrays that the engine's path reads."""
        return {
            "item_ids": self.items.ids.weight.detach(),
            "item_tokens": self.items.tokens.detach(),
            "trained": self.items.trained,
        }

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        """The modules that the engine's path runs, each with an example of its input."""
        return {}

    def mark_trained(self, items: Ints, users: Ints) -> None:
        """Be told which rows the coming examples teach."""
        self.items.mark_trained(items)

    def embed_items(self, *arrays: Ints) -> list[Tensor]:
        """Each array's item vectors, with an item that recurs computed only once."""
        rows, places = np.unique(np.concatenate(arrays, axis=None), return_inverse=True)
        vectors = self.item_vectors(self.to_tensor(rows)).index_select(0, self.to_tensor(places))
        parts = torch.split(vectors, [array.size for array in arrays])
        return [part.view(*array.shape, -1) for part, array in zip(parts, arrays, strict=True)]

    def to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.items.trained.device)
