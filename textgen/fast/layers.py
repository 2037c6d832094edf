"""Run one recurrent layer over a window, quickly. The results are those of `torch.nn`.

cuDNN has a kernel for every cell, but a CPU has one only for the LSTM. For the other two, autograd
would form a weight gradient at every time step. Here the time loop holds only what must be in it,
and every other product is done once for the whole window.
"""

from typing import Any

import torch
from torch import Tensor

from textgen.fast.arithmetic import linear, packed
from textgen.models.state import LayerState


def run_layer(cell: str, x: Tensor, state: LayerState, weights: list[Tensor]) -> tuple[Tensor, LayerState]:
    """x: [time, batch, in]. weights: w_ih, w_hh, b_ih, b_hh. Returns every h, and the last state."""
    options = (True, 1, 0.0, torch.is_grad_enabled(), False, False)  # biases, one plain layer
    if isinstance(state, tuple):
        outputs, h, c = torch.lstm(x, [part[None] for part in state], weights, *options)
        return outputs, (h[0], c[0])
    if x.is_cuda:
        outputs, _ = (torch.gru if cell == "gru" else torch.rnn_tanh)(x, state[None], weights, *options)
    else:
        outputs = (_GRU if cell == "gru" else _RNN).apply(x, state, *weights)
    return outputs, outputs[-1]


class _RNN(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor
    ) -> Tensor:
        recur = packed(w_hh, len(h))
        outputs = linear(x, w_ih, b_ih + b_hh)
        last = h
        for output in outputs:
            last = output.add_(recur(last)).tanh_()
        ctx.save_for_backward(x, h, w_ih, w_hh, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, ...]:
        x, h, w_ih, w_hh, outputs = ctx.saved_tensors
        recur = packed(w_hh.T, len(h))
        d_sums = 1 - outputs * outputs  # the slope of tanh, until the loop makes it a gradient
        d_h = torch.zeros_like(h)
        for d_output, d_sum in zip(incoming[0].unbind()[::-1], d_sums.unbind()[::-1], strict=True):
            d_h = recur(d_sum.mul_(d_h.add_(d_output)))
        return _gradients(x, torch.cat([h[None], outputs[:-1]]), w_ih, d_sums, d_sums, d_h)


class _GRU(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor
    ) -> Tensor:
        size, recur = h.shape[1], packed(w_hh, len(h), b_hh)
        gates = linear(x, w_ih[: 2 * size], b_ih[: 2 * size])  # [time, batch, reset and update]
        news = linear(x, w_ih[2 * size :], b_ih[2 * size :])
        outputs, recalled, last = torch.empty_like(news), [], h
        for gate, reset, update, new, output in zip(
            gates, gates[..., :size], gates[..., size:], news, outputs, strict=True
        ):
            for_gates, for_new = recur(last).split_with_sizes([2 * size, size], 1)
            gate.add_(for_gates).sigmoid_()
            last = torch.lerp(new.addcmul_(reset, for_new).tanh_(), last, update, out=output)
            recalled.append(for_new)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(x, h, w_ih, w_hh, outputs, gates, news, torch.stack(recalled))
        return outputs

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor, ...]:
        x, h, w_ih, w_hh, outputs, gates, news, recalled = ctx.saved_tensors
        recur, (reset, update) = packed(w_hh.T, len(h)), gates.chunk(2, -1)
        earlier = torch.cat([h[None], outputs[:-1]])
        # How each step's output moves with its three recurrent sums: [time, batch, 3, hidden].
        slopes = news.new_empty(*news.shape[:2], 3, news.shape[2])
        new_slope = torch.ops.aten.tanh_backward(1 - update, news)
        through_sigmoid = torch.ops.aten.sigmoid_backward.grad_input
        through_sigmoid(new_slope * recalled, reset, grad_input=slopes[:, :, 0])
        through_sigmoid(earlier - news, update, grad_input=slopes[:, :, 1])
        torch.mul(new_slope, reset, out=slopes[:, :, 2])

        d_outputs, d_sums = incoming[0].clone(), slopes.flatten(2)
        d_h = torch.zeros_like(h)
        steps = zip(d_outputs, d_outputs[:, :, None], slopes, d_sums, update, strict=True)
        for d_output, d_output_per_gate, slope, d_sum, kept in reversed(list(steps)):
            d_output.add_(d_h)
            slope.mul_(d_output_per_gate)
            d_h = recur(d_sum).addcmul_(d_output, kept)
        d_input_sums = slopes.clone()  # the same, but the reset gate does not scale the input
        torch.mul(d_outputs, new_slope, out=d_input_sums[:, :, 2])
        return _gradients(x, earlier, w_ih, d_input_sums.flatten(2), d_sums, d_h)


def _gradients(
    x: Tensor, earlier: Tensor, w_ih: Tensor, d_input_sums: Tensor, d_sums: Tensor, d_h: Tensor
) -> tuple[Tensor, ...]:
    """Gradients in the order of `forward`'s arguments, each from one product over all steps."""
    d_in, d_recurrent = d_input_sums.flatten(0, 1), d_sums.flatten(0, 1)
    d_w_ih, d_w_hh = d_in.T @ x.flatten(0, 1), d_recurrent.T @ earlier.flatten(0, 1)
    return linear(d_input_sums, w_ih.T), d_h, d_w_ih, d_w_hh, d_in.sum(0), d_recurrent.sum(0)
