"""The plain baseline for speed.py: a version's four main paths, with no store and no ranker.

It has a standard torch encoder, faiss's own search and fusion in a dict. PLAIN_VERSION names the
version's folder. At start-up its vectors are checked against the engine's.
"""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import onnx
import torch
from comparison_app import RecentItems, create_app
from torch import Tensor, nn

from nextpick.data.arrays import Array
from nextpick.data.events import NO_TIME
from nextpick.kernels.histories import gap_buckets
from nextpick.recall.context import Batch, RecallContext
from nextpick.recall.paths import eges, two_tower
from nextpick.recall.vectors import INDEX_FILE
from nextpick.registry.version import Version
from nextpick_training.models.sasrec import HEADS
from nextpick_training.models.two_tower import Tower

CANDIDATES_PER_PATH = 100
MIN_HISTORY_WEIGHT = 0.01
"""`ibcf` ignores the items of a history whose weight has decayed below this."""
LAYER_PART_NAMES = {
    "self_attn.out_proj": "mix",
    "linear1": "widen",
    "linear2": "narrow",
    "norm1": "attention_norm",
    "norm2": "feed_norm",
}
"""For each part of torch's `TransformerEncoderLayer`, its name in a block of nextpick's SASRec."""

torch.set_num_threads(1)
torch.set_grad_enabled(False)
torch.backends.mha.set_fastpath_enabled(False)  # It would read the distance bias as a plain mask.
faiss.omp_set_num_threads(1)

version = Version.open(Path(os.environ["PLAIN_VERSION"]))
data = version.data
paths = version.paths
fusion = version.pipelines["hide"].fusion
user_rows = {user: row for row, user in enumerate(data.users.ids)}
item_ids = list(data.items.ids)
item_rows = {item: row for row, item in enumerate(item_ids)}


def load_onnx_weights(path: str, graph: str) -> dict[str, Tensor]:
    """Read the weights of one of a recall path's ONNX graphs, by name."""
    tensors = onnx.load(paths[path].folder / f"{graph}.onnx").graph.initializer
    return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in tensors}


def build_encoder_layer(block: int) -> nn.Module:
    """Build a standard torch encoder layer with the weights of one SASRec block."""
    prefix = f"net.blocks.{block}."
    weights = {name.removeprefix(prefix): tensor for name, tensor in sasrec_weights.items()}
    hidden, width = weights["widen.weight"].shape
    layer = nn.TransformerEncoderLayer(
        width, HEADS, dim_feedforward=hidden, dropout=0.0, activation="gelu", norm_first=True
    )
    state = {}
    for torch_name, sasrec_name in LAYER_PART_NAMES.items():
        state[f"{torch_name}.weight"] = weights[f"{sasrec_name}.weight"]
        state[f"{torch_name}.bias"] = weights[f"{sasrec_name}.bias"]
    projections = [weights["query.weight"], weights["key.weight"], weights["value.weight"]]
    state["self_attn.in_proj_weight"] = torch.cat(projections)
    # Keys and values have no bias in SASRec.
    state["self_attn.in_proj_bias"] = torch.cat([weights["query.bias"], torch.zeros(2 * width)])
    layer.load_state_dict(state)
    return layer.eval()


def build_user_tower() -> Tower:
    """Build the two-tower model's user tower with its trained weights."""
    weights = load_onnx_weights("two_tower", "user_tower")
    hidden_size, input_size = weights["deep.0.weight"].shape
    output_size = len(weights["shortcut.weight"])
    tower = Tower(input_size, hidden_size, output_size)
    tower.load_state_dict(weights)
    return tower


sasrec_weights = load_onnx_weights("sasrec", "encoder")
sasrec_layers = [build_encoder_layer(block) for block in range(len(sasrec_weights["biases"]))]
user_tower = build_user_tower()


def layer_norm(x: Tensor, name: str) -> Tensor:
    """Apply the SASRec layer normalisation that has this name."""
    weight = sasrec_weights[f"net.{name}.weight"]
    bias = sasrec_weights[f"net.{name}.bias"]
    return torch.layer_norm(x, x.shape[-1:], weight, bias)


def sasrec_query(history: RecallContext) -> Array:
    """Return the query vector of the `sasrec` path."""
    arrays = paths["sasrec"].arrays
    distance_biases = sasrec_weights["biases"]  # [blocks, heads, window, window]
    window = distance_biases.shape[-1]
    gaps = gap_buckets(history.times)[-window:]
    x = torch.tensor(arrays["vectors"][history.items[-window:]] + arrays["gaps"][gaps])
    x = layer_norm(x, "input_norm")
    for layer, bias in zip(sasrec_layers, distance_biases, strict=True):
        x = layer(x, bias[:, : len(x), : len(x)])
    return layer_norm(x, "output_norm")[-1].numpy()


def two_tower_query(history: RecallContext) -> Array:
    """Return the query vector of the `two_tower` path."""
    arrays = paths["two_tower"].arrays
    items = history.items[-two_tower.HISTORY_WINDOW :]
    pooling_weights = two_tower.POOLING_WEIGHTS[len(items), :, -len(items) :]
    pooled_history = pooling_weights @ arrays["vectors"][items]
    tower_input = np.append(arrays["users"][history.user], pooled_history)
    return user_tower(torch.tensor(tower_input)).numpy()


def eges_query(history: RecallContext) -> Array:
    """Return the query vector of the `eges` path: a decayed sum of the history's vectors."""
    items = history.items[-eges.HISTORY_WINDOW :]
    ages = np.arange(len(items))[::-1]
    weights = paths["eges"].options["decay"] ** ages
    return weights.astype(np.float32) @ paths["eges"].arrays["vectors"][items]


def ibcf_items(history: RecallContext) -> list[int]:
    """Return the neighbours of the history's items, best first."""
    arrays = paths["ibcf"].arrays
    scores = defaultdict(float)
    weight = 1.0
    for item in history.items[::-1].tolist():
        if weight < MIN_HISTORY_WEIGHT:
            break
        start, end = arrays["offsets"].take([item, item + 1], mode="clip")
        neighbours = arrays["neighbours"][start:end].tolist()
        similarities = arrays["weights"][start:end].tolist()
        for neighbour, similarity in zip(neighbours, similarities, strict=True):
            scores[neighbour] += weight * similarity
        weight *= paths["ibcf"].options["decay"]
    return sorted(scores, key=scores.__getitem__, reverse=True)


def build_history(user: int, recent: list[int]) -> RecallContext:
    """Return a user's events in the version, followed by the request's recent items."""
    log = data.events
    user_events = log.user_slice(user)
    items = np.append(log.items[user_events], recent).astype(np.int32)
    times = np.append(log.times[user_events], [NO_TIME] * len(recent))
    return RecallContext(user, items, times)


QUERY_ENCODERS = {"sasrec": sasrec_query, "two_tower": two_tower_query, "eges": eges_query}


def check_against_engine() -> None:
    """Assert that these encoders give the same query vectors as the engine's."""
    history = build_history(user=0, recent=[1, 2])
    for name, encode in QUERY_ENCODERS.items():
        engine_queries, _ = paths[name].encode(Batch([history]))
        np.testing.assert_allclose(encode(history), engine_queries[0], atol=1e-3)


indexes = {name: faiss.read_index(str(paths[name].folder / INDEX_FILE)) for name in QUERY_ENCODERS}
check_against_engine()


async def recommend(user: str, recent: RecentItems, k: int = 10) -> dict[str, Any]:
    """Recall from the four paths, and fuse their lists by weighted reciprocal rank."""
    history = build_history(user_rows.get(user, -1), [item_rows[item] for item in recent])
    excluded = {-1, *history.items.tolist()}  # faiss pads a short result with -1.

    candidates = {"ibcf": ibcf_items(history)}
    for name, encode in QUERY_ENCODERS.items():
        _, rows = indexes[name].search(encode(history)[None], CANDIDATES_PER_PATH + len(excluded))
        candidates[name] = rows[0].tolist()

    scores = defaultdict(float)
    sources = defaultdict(list)
    for name, items in candidates.items():
        unseen = [item for item in items if item not in excluded]
        for rank, item in enumerate(unseen[:CANDIDATES_PER_PATH], start=1):
            scores[item] += fusion.weights[name] / (fusion.c + rank)
            sources[item].append(name)

    best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
    page = [{"id": item_ids[item], "score": scores[item], "paths": sources[item]} for item in best]
    return {"user": user, "items": page}


app = create_app(recommend)
