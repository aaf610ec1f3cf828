"""The peer's model: `implicit`'s ALS, with the user's factors recalculated for every list."""

from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

FACTORS = 64
"""As many as nextpick's largest networks have dimensions by default."""


def fit(users: np.ndarray, items: np.ndarray, shape: tuple[int, int], **options: float) -> "Peer":
    """Fit the model on events, in a [users, items] matrix in which a pair counts once."""
    matrix = csr_matrix((np.ones(len(items), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    model = AlternatingLeastSquares(FACTORS, num_threads=1, random_state=0, **options)
    model.fit(matrix, show_progress=False)
    return Peer(model)


class Peer:
    """Recommends for any history, so that a user's newest events count as they do in nextpick."""

    def __init__(self, model: AlternatingLeastSquares) -> None:
        self.model = model

    @classmethod
    def load(cls, file: Path) -> "Peer":
        model = AlternatingLeastSquares.load(file)
        model.num_threads = 1
        return cls(model)

    def recommend(
        self, history: np.ndarray, k: int, hidden: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best `k` item rows that are not hidden, and their scores."""
        items = np.unique(history).astype(np.int32)
        shape = (1, len(self.model.item_factors))
        row = csr_matrix((np.ones(len(items), np.float32), items, [0, len(items)]), shape)
        return self.model.recommend(
            userid=0,
            user_items=row,
            N=k,
            filter_already_liked_items=False,
            filter_items=hidden,
            recalculate_user=True,
        )
