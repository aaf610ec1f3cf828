"""The baseline: a version's four main paths written plainly, with no store and no ranker.

It has a stock torch encoder, faiss's own search and fusion in a dict. PLAIN_VERSION names the
version's folder. At start-up its vectors are checked against the engine's.
"""

import os
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import faiss
import numpy as np
import onnx
import torch
from fastapi import FastAPI, Query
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

DEPTH = 100
PARTS = {
    "self_attn.out_proj": "mix",
    "linear1": "widen",
    "linear2": "narrow",
    "norm1": "attention_norm",
    "norm2": "feed_norm",
}

torch.set_num_threads(1)
torch.set_grad_enabled(False)
torch.backends.mha.set_fastpath_enabled(False)  # It would read the distance bias as a plain mask.
faiss.omp_set_num_threads(1)

version = Version.open(Path(os.environ["PLAIN_VERSION"]))
data, paths, fusion = version.data, version.paths, version.pipelines["hide"].fusion
user_rows = {user: row for row, user in enumerate(data.users.ids)}
item_ids = list(data.items.ids)
item_rows = {item: row for row, item in enumerate(item_ids)}


def weights_in(path: str, graph: str) -> dict[str, Tensor]:
    tensors = onnx.load(paths[path].folder / f"{graph}.onnx").graph.initializer
    return {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in tensors}


def stock_layer(prefix: str) -> nn.Module:
    own = {name.removeprefix(prefix): each for name, each in sasrec.items()}
    hidden, width = own["widen.weight"].shape
    layer = nn.TransformerEncoderLayer(width, HEADS, hidden, 0.0, "gelu", norm_first=True)
    state = {
        f"{a}.{kind}": own[f"{b}.{kind}"] for a, b in PARTS.items() for kind in ("weight", "bias")
    }
    state["self_attn.in_proj_weight"] = torch.cat(
        [own[f"{n}.weight"] for n in ("query", "key", "value")]
    )
    state["self_attn.in_proj_bias"] = torch.cat([own["query.bias"], torch.zeros(2 * width)])
    layer.load_state_dict(state)
    return layer.eval()


sasrec, tower_weights = weights_in("sasrec", "encoder"), weights_in("two_tower", "user_tower")
layers = [stock_layer(f"net.blocks.{place}.") for place in range(len(sasrec["biases"]))]
tower = Tower(*tower_weights["deep.0.weight"].shape[::-1], len(tower_weights["shortcut.weight"]))
tower.load_state_dict(tower_weights)


def normed(x: Tensor, name: str) -> Tensor:
    return torch.layer_norm(
        x, x.shape[-1:], sasrec[f"net.{name}.weight"], sasrec[f"net.{name}.bias"]
    )


def sasrec_query(history: RecallContext) -> Array:
    arrays, window = paths["sasrec"].arrays, sasrec["biases"].shape[-1]
    gaps = gap_buckets(history.times)[-window:]
    x = torch.tensor(arrays["vectors"][history.items[-window:]] + arrays["gaps"][gaps])
    x = normed(x, "input_norm")
    for layer, bias in zip(layers, sasrec["biases"], strict=True):
        x = layer(x, bias[:, : len(x), : len(x)])
    return normed(x, "output_norm")[-1].numpy()


def two_tower_query(history: RecallContext) -> Array:
    arrays, items = paths["two_tower"].arrays, history.items[-two_tower.HISTORY_WINDOW :]
    pools = two_tower.POOLING_WEIGHTS[len(items), :, -len(items) :] @ arrays["vectors"][items]
    return tower(torch.tensor(np.append(arrays["users"][history.user], pools))).numpy()


def eges_query(history: RecallContext) -> Array:
    items = history.items[-eges.HISTORY_WINDOW :]
    weights = paths["eges"].options["decay"] ** np.arange(len(items))[::-1]
    return weights.astype(np.float32) @ paths["eges"].arrays["vectors"][items]


def ibcf_items(history: RecallContext) -> list[int]:
    arrays, scores, weight = paths["ibcf"].arrays, defaultdict(float), 1.0
    for item in history.items[::-1].tolist():
        if weight < 0.01:
            break
        edges = slice(*arrays["offsets"].take([item, item + 1], mode="clip"))
        pairs = zip(
            arrays["neighbours"][edges].tolist(), arrays["weights"][edges].tolist(), strict=True
        )
        for other, similarity in pairs:
            scores[other] += weight * similarity
        weight *= paths["ibcf"].options["decay"]
    return sorted(scores, key=scores.__getitem__, reverse=True)


def history_of(user: int, recent: list[int]) -> RecallContext:
    log, span = data.events, data.events.user_slice(user)
    items = np.append(log.items[span], recent).astype(np.int32)
    return RecallContext(user, items, np.append(log.times[span], [NO_TIME] * len(recent)))


QUERIES = {"sasrec": sasrec_query, "two_tower": two_tower_query, "eges": eges_query}
indexes = {name: faiss.read_index(str(paths[name].folder / INDEX_FILE)) for name in QUERIES}
for name, query_of in QUERIES.items():
    example = history_of(0, [1, 2])
    np.testing.assert_allclose(
        query_of(example), paths[name].encode(Batch([example]))[0][0], atol=1e-3
    )

app = FastAPI()


@app.get("/readyz")
async def ready() -> dict[str, str]:
    return {}


@app.get("/recommend")
async def recommend(
    user: str, recent: Annotated[list[str], Query()], k: int = 10
) -> dict[str, Any]:
    history = history_of(user_rows.get(user, -1), [item_rows[item] for item in recent])
    seen, found = {-1, *history.items.tolist()}, {"ibcf": ibcf_items(history)}
    for name, query_of in QUERIES.items():
        found[name] = (
            indexes[name].search(query_of(history)[None], DEPTH + len(seen))[1][0].tolist()
        )
    scores, sources = defaultdict(float), defaultdict(list)
    for name, items in found.items():
        for rank, item in enumerate([each for each in items if each not in seen][:DEPTH], 1):
            scores[item] += fusion.weights[name] / (fusion.c + rank)
            sources[item].append(name)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
    items = [{"id": item_ids[item], "score": scores[item], "paths": sources[item]} for item in best]
    return {"user": user, "items": items}
