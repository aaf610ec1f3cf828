import numpy as np
import pytest
import torch

from nextpick.recall.paths.sasrec import SasrecSettings
from nextpick_training.common.distributed import ProcessRank
from nextpick_training.models.sasrec import SasrecNet
from nextpick_training.nn import losses
from nextpick_training.sampling.sequences import SequenceSampler
from tests.support import shop
from tests.support.jobs import features_of


@pytest.mark.parametrize("world_size", [2, 3, 50])
def test_the_mean_of_the_parts_gradients_is_the_whole_batch_s(monkeypatch, world_size):
    def gradient(process):
        monkeypatch.setattr(ProcessRank, "from_environment", lambda: process)
        loss = net.loss(next(sampler.batches(np.random.default_rng(0))))
        return torch.autograd.grad(loss, net.items.ids.weight)[0]

    monkeypatch.setattr(losses, "UNKNOWN_INPUT_RATE", 0)
    torch.manual_seed(0)
    data = shop.dataset()
    net = SasrecNet(data.active_item_count, features_of(data.items), SasrecSettings(), 0.0).eval()
    sampler = SequenceSampler(data.events, net.window, None, predict_first=False)
    net.mark_trained(sampler.items, sampler.users)
    parts = [gradient(ProcessRank(rank, world_size)) for rank in range(world_size)]
    assert not torch.allclose(parts[0], parts[1])
    torch.testing.assert_close(
        sum(parts) / world_size, gradient(ProcessRank()), atol=1e-5, rtol=1e-3
    )
