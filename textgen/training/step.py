"""One training step: the loss, its gradients, clipping, and the update."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.data.batches import Batch
from textgen.data.vocabulary import PAD
from textgen.fast.loss import Loss
from textgen.models.dropout import Dropout
from textgen.models.network import Network
from textgen.models.state import State, map_state
from textgen.training.optimizer import Optimizer


def next_token_loss(network: Network, batch: Batch, state: State, dropout: Dropout) -> tuple[Tensor, State]:
    """The mean of -log p(true next token), and the state at the end of the window."""
    if dropped := dropout.weights(network):  # weight drop: call the network with these in place of its own
        logits, state = torch.func.functional_call(network, dropped, (batch.inputs, state, dropout))
    else:
        logits, state = network(batch.inputs, state, dropout)  # [time, batch, vocabulary]
    logits = logits[-len(batch.targets) :]  # every position, unless `--targets last` gave only one
    total = F.cross_entropy(logits.flatten(0, 1), batch.targets.flatten(), ignore_index=PAD, reduction="sum")
    return total / (batch.targets != PAD).sum().clamp(min=1), state  # a mean that allows for no targets


def train_step(
    network: Network,
    optimizer: Optimizer,
    batch: Batch,
    state: State,
    dropout: Dropout,
    rate: float,
    clip: float,
    compute_loss: Loss = next_token_loss,  # or a fast one that has matched it
) -> tuple[Tensor, Tensor, State]:
    """Returns the loss, the gradient's norm before clipping, and the state for the next window."""
    state = carry_over(state, network.zero_state(len(batch.fresh)), batch.fresh)
    loss, state = compute_loss(network, batch, state, dropout)
    network.zero_grad()
    loss.backward()
    norm = clip_gradients(network, clip)
    optimizer.step(rate)
    return loss.detach(), norm, state


def carry_over(state: State, zero_state: State, fresh: Tensor) -> State:
    """Keep the last window's state but not its history: gradients stop at the start of a window.

    `fresh` marks the rows of the batch that begin a new text. They get the zero state.
    """

    def choose(carried: Tensor, zero: Tensor) -> Tensor:
        by_row = fresh.view([-1] + [1] * (zero.dim() - 1))  # [batch, 1], to broadcast
        return torch.where(by_row, zero, carried.detach())

    return map_state(choose, state, zero_state)


def clip_gradients(network: Network, clip: float) -> Tensor:
    """If the whole gradient's norm is above `clip`, scale it down to that. Pascanu et al. (2013).

    This is `clip_grad_norm_`, but it also takes the sparse gradient of a large embedding.
    """
    gradients = []
    for weight in network.parameters():
        if weight.grad is not None and weight.grad.is_sparse:  # it holds only the rows that were used
            weight.grad = weight.grad.coalesce()
            gradients.append(weight.grad.values())
        elif weight.grad is not None:
            gradients.append(weight.grad)
    norm = torch.stack([g.flatten() @ g.flatten() for g in gradients]).sum().sqrt()
    if clip:
        for gradient in gradients:
            gradient.mul_((clip / norm).clamp(max=1))
    return norm
