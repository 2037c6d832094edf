"""Faster matrix products: bf16 where the hardware has it, and oneDNN's in place of torch's default."""

import contextlib
import functools
import platform
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.fast import trial

BF16_TOLERANCE = 0.1  # bf16 keeps under three digits


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware multiplies it. Emulated, it is many times slower than fp32."""
    native = False
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif _has_onednn():
        # oneDNN says yes on any AVX-512, and the processor's flags ignore oneDNN's switches.
        with contextlib.suppress(AttributeError, RuntimeError):
            native = torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without autograd. In fp32, oneDNN is up to twice as fast as torch's default."""
    if x.is_cpu and x.dtype == torch.float32 and x.is_contiguous() and len(x) > 1 and _has_onednn():
        return _product(x, weight, bias)
    return F.linear(x, weight, bias)


def packed(weight: Tensor, rows: int, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`linear` for a weight that is used many times, and so is worth laying out for oneDNN."""
    if not (weight.is_cpu and rows > 1 and _has_onednn()):
        return lambda x: F.linear(x, weight, bias)
    laid_out = _lay_out(weight, rows)
    return lambda x: _product(x, laid_out, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _lay_out(weight: Tensor, rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)


@functools.cache
def _has_onednn() -> bool:
    x, weight, bias = torch.arange(8.0).view(2, 4), torch.arange(12.0).view(3, 4), torch.arange(3.0)
    return platform.machine() in ("x86_64", "AMD64") and trial.agrees(
        lambda: [_product(x, each, bias) for each in (weight, _lay_out(weight, 2))],
        [F.linear(x, weight, bias)] * 2,
    )
