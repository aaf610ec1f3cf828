"""The index stage: embed the whole catalogue, and index it for each path that searches vectors."""

from typing import Any

import faiss
import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick.data.dataset import Dataset
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import INDEX_FILE, VectorPath
from nextpick.stages.inputs import encode_item_features
from nextpick.stages.workspace import Workspace
from nextpick.util.console import note
from nextpick_index.build import build_index
from nextpick_index.recall import RecallCheck


def build_indexes(workspace: Workspace) -> None:
    draft, config = workspace.draft, workspace.read_metadata()["config"]
    seed, limit = config["seed"], config["exact_search_limit"]
    data = workspace.training_data()
    note(f"Indexing {len(data.items):,} items")
    features = encode_item_features(workspace, data.items)
    ties = data.items.ids.tie_breakers(seed)
    save_arrays(draft.paths, ties=ties)
    indexes = {}
    for name in draft.path_names():
        path = PATHS[name](draft.paths / name, ties)
        made = path.catalogue_arrays(features[path.reads_all_labels])
        path.arrays |= made
        save_arrays(path.folder, **made)
        if isinstance(path, VectorPath):
            indexes[name] = _index_path(path, data, limit, seed)
    workspace.record_metadata(indexes=indexes)


def _index_path(path: VectorPath, data: Dataset, exact_limit: int, seed: int) -> dict[str, Any]:
    check = RecallCheck.from_histories(path, data, seed)
    index, facts = build_index(check, exact_limit, seed)
    save_arrays(path.folder, spare=np.array([facts.get("spare", 1)]))
    # Through Python, so that a full disk is an OSError like any other.
    (path.folder / INDEX_FILE).write_bytes(faiss.serialize_index(index).data)
    return facts
