"""SASRec: a pre-LN causal transformer that predicts each next item."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.config.settings import SasrecSettings
from nextpick.data.features import TokenFeatures
from nextpick.recall.paths.sasrec import GAP_BUCKETS, UNKNOWN_GAP
from nextpick_training.common.context import FitContext
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.nn.dropout import PooledDropout, choose_dropout_rate
from nextpick_training.nn.embeddings import INITIAL_SCALE, EntityEmbedding
from nextpick_training.nn.losses import NextItemNetwork
from nextpick_training.sampling.sequences import HistoryWindows, SequenceSampler
from nextpick_training.trainer.fit import fit_network

HEADS = 2
FEED_FORWARD_MULTIPLIER = 2
ATTRIBUTE_DROPOUT = 0.1
UNKNOWN_GAP_RATE = 0.1
"""The share of gaps hidden in training, since a request's `recent` items have no times."""

SERVING_MASK_LOGIT = -60.0
"""As good as minus infinity, for which onnxruntime's softmax meets slow subnormal numbers."""

TIME_SHARE = 0.72
LEARNING_RATE = 3e-3


class TransformerBlock(nn.Module):
    def __init__(self, settings: SasrecSettings) -> None:
        super().__init__()
        width = settings.dimensions
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.mix = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.widen = nn.Linear(width, FEED_FORWARD_MULTIPLIER * width)
        self.narrow = nn.Linear(FEED_FORWARD_MULTIPLIER * width, width)
        # Heads start with different reaches, from the last few items to the whole window.
        slopes = torch.linspace(1.5, 0.5, HEADS)[:, None]
        self.distance_bias = nn.Parameter(-slopes * torch.arange(settings.window).log1p())
        self.head_width = width // HEADS

    def attention_bias(self, length: int) -> Tensor:
        """[heads, length, length], minus infinity wherever a position would see a later one."""
        places = torch.arange(length, device=self.distance_bias.device)
        distances = places[:, None] - places
        bias = self.distance_bias.index_select(1, distances.clamp(min=0).flatten())
        return bias.view(HEADS, length, length).masked_fill(distances < 0, -torch.inf)

    def forward(self, x: Tensor, bias: Tensor, dropout: nn.Module) -> Tensor:
        """`x` is [windows, length, width]."""
        normed = self.attention_norm(x)
        keys, values = self._heads(self.key(normed)), self._heads(self.value(normed))
        queries = self._heads(self.query(normed) * self.head_width**-0.5)
        attended = (queries @ keys.transpose(-1, -2) + bias).softmax(dim=-1) @ values
        x = x + dropout(self.mix(attended.transpose(1, 2).reshape(x.shape)))
        return x + dropout(self._fed(x))  # type: ignore[no-any-return]

    def forward_last_position(self, x: Tensor, bias: Tensor) -> Tensor:
        """[windows, width]: what `forward` gives the last position, whose bias is [heads, length].

        The one query is taken through the keys' weights, and the positions are pooled before the
        values' weights, so that no key or value is ever made.
        """
        normed, heads = (
            self.attention_norm(x),
            torch.eye(HEADS).repeat_interleave(self.head_width, 1),
        )
        queries = self.query(normed[:, -1:]) * (heads * self.head_width**-0.5)
        shares = (queries @ self.key.weight @ normed.transpose(1, 2) + bias).softmax(dim=-1)
        x = x[:, -1] + self.mix((self.value(shares @ normed) * heads).sum(dim=1))
        return torch.add(x, self._fed(x))

    def _fed(self, x: Tensor) -> Tensor:
        return self.narrow(functional.gelu(self.widen(self.feed_norm(x))))  # type: ignore[no-any-return]

    def _heads(self, x: Tensor) -> Tensor:
        return x.view(x.shape[0], -1, HEADS, self.head_width).transpose(1, 2)


class SasrecNet(NextItemNetwork):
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
        ids: Tensor = self.items.ids(self.items.id_rows(rows))
        return ids + self.items.pool_attributes(rows, ATTRIBUTE_DROPOUT)

    def hidden_states(self, windows: HistoryWindows, inputs: Tensor) -> Tensor:
        gaps = self.to_tensor(windows.gaps)
        if self.training:
            gaps = gaps.masked_fill(
                torch.rand(gaps.shape, device=gaps.device) < UNKNOWN_GAP_RATE, UNKNOWN_GAP
            )
        x = self.dropout(self.input_norm(inputs + self.gaps(gaps)))
        for block in self.layers():
            x = block(x, block.attention_bias(x.shape[1]), self.dropout)
        return self.output_norm(x)  # type: ignore[no-any-return]

    def layers(self) -> list[TransformerBlock]:
        return [block for block in self.blocks if isinstance(block, TransformerBlock)]

    def export_arrays(self) -> dict[str, Tensor]:
        window = torch.tensor([self.window])
        return super().export_arrays() | {"gaps": self.gaps.weight.detach(), "window": window}

    def export_modules(self) -> dict[str, tuple[nn.Module, Tensor]]:
        return {"encoder": (LastPositionEncoder(self), torch.zeros(3, 2, self.gaps.embedding_dim))}


class LastPositionEncoder(nn.Module):
    """The encoder as it is served: histories of one length in, their last states out."""

    biases: Tensor

    def __init__(self, net: SasrecNet) -> None:
        super().__init__()
        self.net = net
        biases = [block.attention_bias(net.window).detach() for block in net.layers()]
        self.register_buffer("biases", torch.stack(biases).clamp(min=SERVING_MASK_LOGIT))

    def forward(self, x: Tensor) -> Tensor:
        length, (*blocks, last) = x.shape[1], self.net.layers()
        x = self.net.input_norm(x)
        for place, block in enumerate(blocks):
            x = block(x, self.biases[place][:, :length, :length], self.net.dropout)
        x = last.forward_last_position(x, self.biases[len(blocks)][:, -1][:, -length:])
        return self.net.output_norm(x)  # type: ignore[no-any-return]


def fit(context: FitContext) -> dict[str, Any]:
    settings, items = context.settings.sasrec, context.data.active_item_count
    dropout = settings.dropout
    if dropout is None:
        dropout = choose_dropout_rate(len(context.data.events), items)
    net = SasrecNet(items, context.item_features, settings, dropout)
    sampler = SequenceSampler(context.events, net.window, context.is_new_event, predict_first=False)
    return fit_network(
        context, net, sampler, LEARNING_RATE, ProcessRank.from_environment().world_size
    )
