import copy

import torch

from nextpick_training.trainer.adamw import BETAS, AdamW


def test_it_takes_the_steps_of_torch_s_optimiser():
    torch.manual_seed(0)
    net = torch.nn.ModuleList([torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)])
    twin = copy.deepcopy(net)
    optimiser = AdamW(list(net.parameters()), weight_decay=0.05)
    reference = torch.optim.AdamW(twin.parameters(), 0.01, BETAS, weight_decay=0.05, fused=True)
    for layer in (0, 0, 1, 0, 1):  # The other layer gets no gradient.
        inputs = torch.randn(4, 3)
        net[layer](inputs).square().sum().backward()
        twin[layer](inputs).square().sum().backward()
        optimiser.step(0.01)
        reference.step()
        reference.zero_grad()
    assert all(map(torch.equal, net.parameters(), twin.parameters()))
