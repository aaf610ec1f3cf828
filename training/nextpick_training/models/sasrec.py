"""Fitting the `sasrec` path: self-attentive sequential recommendation (Kang and McAuley, 2018).

The network is a pre-LN causal transformer that predicts each next item of a history.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.features import TokenFeatures
from nextpick.recall.paths.sasrec import GAP_BUCKETS, UNKNOWN_GAP, SasrecSettings
from nextpick_training.common.context import FitContext
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.dropout import PooledDropout, choose_dropout_rate
from nextpick_training.nn.embeddings import INITIAL_SCALE, EntityEmbedding
from nextpick_training.nn.losses import NextItemNetwork
from nextpick_training.sampling.sequences import HistoryWindows, SequenceSampler
from nextpick_training.trainer.fit import fit_network

TIME_SHARE = 0.72
LEARNING_RATE = 3e-3

HEADS = 2
FEED_FORWARD_MULTIPLIER = 2
ATTRIBUTE_DROPOUT = 0.1
UNKNOWN_GAP_RATE = 0.1
"""The share of time gaps hidden in training, since a request's `recent` items have no times."""

SERVING_MASK_LOGIT = -60.0
"""It replaces minus infinity, for which onnxruntime's softmax meets slow subnormal numbers."""


def fit(context: FitContext) -> dict[str, Any]:
    """Train SASRec on windows of the users' histories, and export it."""
    settings = context.path_settings(SasrecSettings)
    item_count = context.data.active_item_count
    dropout = settings.dropout
    if dropout is None:
        dropout = choose_dropout_rate(len(context.data.events), item_count)
    net = SasrecNet(item_count, context.item_features, settings, dropout)
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=False)
    processes = ProcessRank.from_environment().world_size
    return fit_network(context, net, sampler, LEARNING_RATE, processes)


class TransformerBlock(nn.Module):
    """Causal self-attention and then a feed-forward layer, each with a layer norm before it.

    There are no position embeddings. Each head instead learns a bias for each distance between two
    positions.
    """

    def __init__(self, settings: SasrecSettings) -> None:
        super().__init__()
        width = settings.dimensions
        self.attention_norm = nn.LayerNorm(width)
        self.feed_norm = nn.LayerNorm(width)
        # Attention. `mix` is the output projection, which combines the heads.
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.mix = nn.Linear(width, width)
        # The feed-forward layer.
        self.widen = nn.Linear(width, FEED_FORWARD_MULTIPLIER * width)
        self.narrow = nn.Linear(FEED_FORWARD_MULTIPLIER * width, width)
        # Heads start with different reaches, from the last few items to the whole window.
        slopes = torch.linspace(1.5, 0.5, HEADS)[:, None]
        log_distances = torch.arange(settings.window).log1p()
        self.distance_bias = nn.Parameter(-slopes * log_distances)  # [heads, window]
        self.head_width = width // HEADS

    def attention_bias(self, length: int) -> Tensor:
        """Return [heads, length, length], with minus infinity where a position sees a later one."""
        positions = torch.arange(length, device=self.distance_bias.device)
        distances = positions[:, None] - positions
        bias = self.distance_bias.index_select(1, distances.clamp(min=0).flatten())
        return bias.view(HEADS, length, length).masked_fill(distances < 0, -torch.inf)

    def forward(self, x: Tensor, bias: Tensor, dropout: nn.Module) -> Tensor:
        """Transform `x`, [windows, length, width], with a `bias` from `attention_bias`."""
        normed = self.attention_norm(x)
        keys = self._split_heads(self.key(normed))
        values = self._split_heads(self.value(normed))
        queries = self._split_heads(self.query(normed) * self.head_width**-0.5)
        attention = (queries @ keys.transpose(-1, -2) + bias).softmax(dim=-1)
        attended = (attention @ values).transpose(1, 2).reshape(x.shape)
        x = x + dropout(self.mix(attended))
        return x + dropout(self._feed_forward(x))  # type: ignore[no-any-return]

    def forward_last_position(self, x: Tensor, bias: Tensor) -> Tensor:
        """Return [windows, width]: what `forward` gives at the last position, but faster.

        `bias` is that position's, [heads, length]. The one query is taken through the keys'
        weights, and the positions are pooled before the values' weights, so that no key or value
        is ever computed.
        """
        normed = self.attention_norm(x)
        # [heads, width]: 1 in the dimensions that belong to each head.
        head_mask = torch.eye(HEADS).repeat_interleave(self.head_width, 1)
        queries = self.query(normed[:, -1:]) * (head_mask * self.head_width**-0.5)
        logits = queries @ self.key.weight @ normed.transpose(1, 2)  # [windows, heads, length]
        attention = (logits + bias).softmax(dim=-1)
        residual = x[:, -1]
        attended = (self.value(attention @ normed) * head_mask).sum(dim=1)
        x = residual + self.mix(attended)
        return torch.add(x, self._feed_forward(x))

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = functional.gelu(self.widen(self.feed_norm(x)))
        return self.narrow(hidden)  # type: ignore[no-any-return]

    def _split_heads(self, x: Tensor) -> Tensor:
        """Turn [windows, length, width] into [windows, heads, length, head width]."""
        return x.view(x.shape[0], -1, HEADS, self.head_width).transpose(1, 2)


class SasrecNet(NextItemNetwork):
    """A causal transformer over a history's items and the time gaps between them.

    An item's vector is the sum of its ID's and its attributes', both as an input and as a target.
    """

    def __init__(
        self, items: int, features: TokenFeatures, settings: SasrecSettings, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.window = settings.window
        self.items = EntityEmbedding(items, features, settings.dimensions)
        self.gaps = nn.Embedding(GAP_BUCKETS, settings.dimensions)
        nn.init.normal_(self.gaps.weight, std=INITIAL_SCALE / 10)
        self.input_norm = nn.LayerNorm(settings.dimensions)
        self.blocks = nn.ModuleList(TransformerBlock(settings) for _ in range(settings.layers))
        self.output_norm = nn.LayerNorm(settings.dimensions)
        self.dropout = PooledDropout(dropout)

    def item_vectors(self, rows: Tensor) -> Tensor:
        id_vectors: Tensor = self.items.ids(self.items.id_rows(rows))
        return id_vectors + self.items.pool_attributes(rows, ATTRIBUTE_DROPOUT)

    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        gaps = self.to_tensor(windows.gaps)
        if self.training:
            is_dropped = torch.rand(gaps.shape, device=gaps.device) < UNKNOWN_GAP_RATE
            gaps = gaps.masked_fill(is_dropped, UNKNOWN_GAP)
        x = self.dropout(self.input_norm(inputs + self.gaps(gaps)))
        length = x.shape[1]
        for block in self.layers():
            x = block(x, block.attention_bias(length), self.dropout)
        return self.output_norm(x)  # type: ignore[no-any-return]

    def layers(self) -> list[TransformerBlock]:
        """Return `blocks` as a list with their type, which `nn.ModuleList` does not keep."""
        return [block for block in self.blocks if isinstance(block, TransformerBlock)]

    def export_arrays(self) -> dict[str, Tensor]:
        return super().export_arrays() | {
            "gaps": self.gaps.weight.detach(),
            "window": torch.tensor([self.window]),
        }

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        example = torch.zeros(3, 2, self.gaps.embedding_dim)  # Any rows and length will do.
        return {"encoder": (LastPositionEncoder(self), example)}


class LastPositionEncoder(nn.Module):
    """The transformer as it is served, which computes only the state after the last position."""

    biases: Tensor  # [layers, heads, window, window]

    def __init__(self, net: SasrecNet) -> None:
        super().__init__()
        self.net = net
        biases = [block.attention_bias(net.window).detach() for block in net.layers()]
        self.register_buffer("biases", torch.stack(biases).clamp(min=SERVING_MASK_LOGIT))

    def forward(self, x: Tensor) -> Tensor:
        """Turn unpadded histories of one length, [rows, length, width], into [rows, width]."""
        length = x.shape[1]
        *earlier_blocks, last_block = self.net.layers()
        x = self.net.input_norm(x)
        for layer, block in enumerate(earlier_blocks):
            x = block(x, self.biases[layer][:, :length, :length], self.net.dropout)
        last_position_bias = self.biases[len(earlier_blocks)][:, -1][:, -length:]
        x = last_block.forward_last_position(x, last_position_bias)
        return self.net.output_norm(x)  # type: ignore[no-any-return]
