"""The index stage: embed the whole catalogue, and index it for each path that searches vectors."""

import faiss
import numpy as np

from nextpick.data.arrays import save_arrays
from nextpick.data.dataset import Dataset
from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import INDEX_FILE, VectorPath
from nextpick.registry.metadata import IndexSummary
from nextpick.stages.inputs import encode_item_features
from nextpick.stages.workspace import Workspace
from nextpick.util.console import note
from nextpick_index.build import build_index
from nextpick_index.recall import RecallCheck


def build_indexes(workspace: Workspace) -> None:
    """Write each path's per-item arrays and any index into the draft, and record the summaries."""
    draft = workspace.draft
    config = workspace.read_metadata().config
    seed = config.seed
    exact_limit = config.exact_search_limit
    data = workspace.training_data()
    note(f"Indexing {len(data.items):,} items")
    features = encode_item_features(workspace, data.items)
    tie_breakers = data.items.ids.tie_breakers(seed)
    save_arrays(draft.paths, ties=tie_breakers)

    summaries = {}
    for name in draft.path_names():
        path = PATHS[name](draft.paths / name, tie_breakers)
        item_arrays = path.catalogue_arrays(features[path.vocabulary_scope])
        path.arrays |= item_arrays
        save_arrays(path.folder, **item_arrays)
        if isinstance(path, VectorPath):
            summaries[name] = _write_index(path, data, exact_limit, seed)
    with workspace.edit_metadata() as metadata:
        metadata.indexes = summaries


def _write_index(path: VectorPath, data: Dataset, exact_limit: int, seed: int) -> IndexSummary:
    """Build one path's index, write it into the path's folder, and return its summary."""
    check = RecallCheck.from_histories(path, data, seed)
    index, summary = build_index(check, exact_limit, seed)
    # "spare" is the refine factor's stored name.
    save_arrays(path.folder, spare=np.array([summary.refine_factor]))
    # Python writes the file instead of FAISS, so that a full disk raises an ordinary OSError.
    (path.folder / INDEX_FILE).write_bytes(faiss.serialize_index(index).data)
    return summary
