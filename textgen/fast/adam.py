"""Adam's update in one pass over the weights.

It calls torch's kernel itself, because `torch.optim` takes over a second to import.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from textgen.fast import trial

Update = Callable[[Tensor, Tensor, Tensor, Tensor, int, float, tuple[float, float]], None]


def fused_adam(
    weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: int, rate: float,
    betas: tuple[float, float],
) -> None:  # fmt: skip
    torch._fused_adam_(
        [weight], [gradient.contiguous()], [mean], [square], [], [weight.new_full((), step)],
        lr=rate, beta1=betas[0], beta2=betas[1], eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
    )  # fmt: skip


def fastest_adam(plain_adam: Update, device: torch.device) -> Update:
    def results(update: Update) -> list[Tensor]:
        weight, gradient, mean, square = torch.linspace(0.1, 2, 32, device=device).view(4, 8)
        tiny = torch.tensor([1, 1e-7], device=device).repeat(4)  # small enough for epsilon to matter
        mean, square = mean * tiny, square * tiny**2
        update(weight, gradient * tiny, mean, square, 3, 0.5, (0.9, 0.99))
        return [weight, mean, square]

    return fused_adam if trial.agrees(lambda: results(fused_adam), results(plain_adam)) else plain_adam
