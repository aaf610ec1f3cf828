"""AdamW through torch's functional interface.

`torch.optim.AdamW` takes the same steps. But every `Optimizer` imports torch's compiler, which
this project does not use, and that import is a tenth of a small training run.
"""

from collections.abc import Sequence

import torch
from torch.optim.adamw import adamw

BETAS = (0.9, 0.98)
EPSILON = 1e-8


class AdamW:
    """The state of AdamW for parameters that share one weight decay."""

    def __init__(self, parameters: Sequence[torch.Tensor], weight_decay: float) -> None:
        self._parameters = parameters
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._mean_squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [torch.zeros((), device=parameter.device) for parameter in parameters]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters that have a gradient, and clear their gradients."""
        gradients = {
            index: parameter.grad
            for index, parameter in enumerate(self._parameters)
            if parameter.grad is not None
        }
        adamw(
            params=[self._parameters[index] for index in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self._means[index] for index in gradients],
            exp_avg_sqs=[self._mean_squares[index] for index in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self._steps[index] for index in gradients],
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=EPSILON,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None
