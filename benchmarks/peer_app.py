"""The service that a user would otherwise build: the model of peer_model.py behind FastAPI.

It has no store, keys, metrics or logs. PEER_VERSION is the folder of a nextpick version, whose
histories it keeps in memory, and PEER_MODEL is the file that peer.py has saved.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from comparison_app import RecentItems, create_app
from peer_model import Peer

from nextpick.config.rules import SiteRules
from nextpick.data.dataset import Dataset
from nextpick.registry.layout import VersionLayout
from nextpick.stages.inputs import TrainingInput

layout = VersionLayout(Path(os.environ["PEER_VERSION"]))
data = TrainingInput(Dataset.load(layout.data), SiteRules.load(layout.rules)).training_data
item_ids = data.items.ids.ids(np.arange(len(data.items)))
item_rows = {item: row for row, item in enumerate(item_ids)}
user_rows = {user: row for row, user in enumerate(data.users.ids.ids(np.arange(len(data.users))))}
peer = Peer.load(Path(os.environ["PEER_MODEL"]))


async def recommend(user: str, recent: RecentItems, k: int = 10) -> dict[str, Any]:
    """Recommend unseen items for a user's history, followed by the request's recent items."""
    known_items = data.events.items[data.events.user_slice(user_rows.get(user, -1))]
    history = np.append(known_items, [item_rows[item] for item in recent]).astype(np.int32)
    rows, scores = peer.recommend(history, k, hidden=history)
    listed = zip(rows.tolist(), scores.tolist(), strict=True)
    return {"user": user, "items": [{"id": item_ids[row], "score": score} for row, score in listed]}


app = create_app(recommend)
