"""Every fast path against the plain `torch.nn` computation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.helpers import random_model
from textgen.inference import inside
from textgen.models import hardware
from textgen.models.kernels import run_layer
from textgen.models.network import Network, Noise, count_parameters, weight_shapes
from textgen.settings import CELLS, Learning, Shape
from textgen.training import loss
from textgen.training.optimizer import Optimizer

CPU = torch.device("cpu")


def compare_with_torch(cell, steps, batch, hidden, device=CPU, dtype=torch.float32, tolerance=1e-4):
    torch.manual_seed(0)
    plain = getattr(nn, cell.upper())(5, hidden).to(device)
    x = torch.randn(steps, batch, 5, device=device, requires_grad=True)
    state = torch.randn(1 + (cell == "lstm"), batch, hidden, device=device, requires_grad=True)
    inputs, probe = [x, state, *plain.all_weights[0]], torch.randn(steps, batch, hidden, device=device)
    expected, after = plain(x, (state[:1], state[1:]) if cell == "lstm" else state)
    ours, our_after = run_layer(cell, x.to(dtype), state.to(dtype), [w.to(dtype) for w in inputs[2:]])
    pairs = [(ours, expected), (our_after, torch.cat(after) if cell == "lstm" else after)]
    pairs += zip(*(torch.autograd.grad((y * probe).sum(), inputs) for y in (ours, expected)), strict=True)
    for got, wanted in pairs:
        assert (got - wanted).norm() <= tolerance * wanted.norm() + 1e-6


@given(st.sampled_from(CELLS), st.integers(1, 9), st.integers(1, 5), st.integers(1, 20))
def test_a_layer_and_its_gradients_equal_torch(cell, steps, batch, hidden):
    compare_with_torch(cell, steps, batch, hidden)


@pytest.mark.parametrize("cell", CELLS)
def test_the_fastest_arithmetic_stays_close_to_torch(cell):
    compare_with_torch(cell, 12, 8, 32, dtype=hardware.fastest_dtype(CPU), tolerance=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("cell", CELLS)
def test_layers_on_cuda_stay_close_to_torch(cell):
    cuda = torch.device("cuda")
    compare_with_torch(cell, 12, 8, 32, cuda, hardware.fastest_dtype(cuda), 0.03)


@given(st.sampled_from(CELLS), st.integers(1, 3), st.booleans())
def test_shapes_are_known_without_building_a_network(cell, layers, tie):
    shape = Shape(4, 7, layers, tie)
    built = Network(cell, 11, shape).state_dict()
    assert weight_shapes(cell, 11, shape) == {name: tuple(w.shape) for name, w in built.items()}
    assert count_parameters(cell, 11, shape)[1] == sum(w.numel() for w in built.values())


def test_the_loss_in_chunks_equals_cross_entropy(monkeypatch):
    monkeypatch.setattr(loss, "_CHUNK", 1)
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in ((700, 8), (30, 8), (30,))]
    targets = torch.randint(30, (700,))
    ours = loss.cross_entropy(*inputs, targets, targets != 1)[0]
    plain = nn.functional.cross_entropy(nn.functional.linear(*inputs), targets, ignore_index=1)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(plain, inputs))


def test_the_shortlist_stands_in_for_the_whole_softmax():
    generator = torch.Generator().manual_seed(0)
    counts = 1e5 / torch.arange(1, 3001)
    weight, features = torch.randn(3000, 8, generator=generator) / 3, torch.randn(200, 8, generator=generator)
    bias, shortlist, gaps = counts.log(), loss.Shortlist(counts, 256), []
    logits = features @ weight.T + bias
    for _ in range(30):
        targets = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
        chosen, _ = shortlist.draw(targets, generator)
        assert len(chosen) < 600 and torch.isin(targets, chosen).all()
        _, estimate = shortlist.loss(features, weight, bias, targets, targets >= 0, generator)
        gaps.append(estimate - nn.functional.cross_entropy(logits, targets))
    assert abs(np.mean(gaps)) < 0.03


def run_optimizer(kind, gradient_of, steps=12, clip=0.5):
    network = random_model("gru", scale=1).network.requires_grad_()
    optimizer = Optimizer(network, Learning(kind, clip=clip, beta2=0.999, weight_decay=0.1), torch.float32)
    for number in range(1, steps + 1):
        for name, weight in network.named_parameters():
            weight.grad = gradient_of(name, weight, number)
        optimizer.step(number, 0.01)
    return network


def noise(_, weight, number):
    return torch.randn(weight.shape, generator=torch.Generator().manual_seed(number))


def test_adam_equals_torchs():
    plain = random_model("gru", scale=1).network.requires_grad_()
    groups = [{"params": [w], "weight_decay": 0.1 * (w.dim() > 1)} for w in plain.parameters()]
    reference = torch.optim.AdamW(groups, 0.01)
    for number in range(1, 13):
        for weight in plain.parameters():
            weight.grad = noise("", weight, number)
        nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(run_optimizer("adam", noise).state_dict(), plain.state_dict())


def test_sparse_rows_get_adam_without_momentum_and_all_rows_decay_alike():
    def sparse(name, weight, number):
        dense = noise(name, weight, number)
        if name != "embedding.weight":
            return dense
        return torch.sparse_coo_tensor([[4, 6, 4]], dense[:3], dense.shape, check_invariants=True)

    before = random_model("gru", scale=1).network.embedding.weight
    rows = before[[4, 6]].clone().requires_grad_()
    reference = torch.optim.AdamW([rows], 0.02, (0.0, 0.999), weight_decay=0)
    for number in range(1, 13):
        dense = noise("", before, number)
        rows.grad = torch.stack([dense[0] + dense[2], dense[1]])
        reference.step()
        if number == 8:
            rows.data *= (1 - 0.01 * 0.1) ** 8
    before *= (1 - 0.01 * 0.1) ** 8
    before[[4, 6]] = rows.detach()
    torch.testing.assert_close(run_optimizer("adam", sparse, clip=0).embedding.weight, before)


def test_soap_is_adam_along_the_gradients_principal_axes():
    before = random_model("gru", scale=1).network.recurrent.weight_hh_l0
    first = noise("", before, 1)
    axes = torch.linalg.eigh(first.T @ first).eigenvectors
    turned = (before @ axes).requires_grad_()
    reference = torch.optim.AdamW([turned], 0.01, weight_decay=0.1)
    for number in (1, 2, 3):
        turned.grad = noise("", before, number) @ axes
        reference.step()
    after = run_optimizer("soap", noise, steps=3, clip=0).recurrent.weight_hh_l0
    torch.testing.assert_close(after, turned @ axes.T, atol=2e-4, rtol=0)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Noise(torch.Generator().manual_seed(0), 0, 0).drop(torch.ones(301, 333), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_two_directions_fed_one_token_at_a_time_are_one_wider_forward_gru():
    torch.manual_seed(0)
    both, x = nn.GRU(10, 20, bidirectional=True), torch.randn(9, 1, 10)
    state, expected = None, []
    for token in x:
        output, state = both(token[None], state)
        expected.append(output)
    gates = [list(zip(a.chunk(3), b.chunk(3), strict=True)) for a, b in zip(*both.all_weights, strict=True)]
    wide = [
        torch.cat([torch.block_diag(*g) if i == 1 else torch.cat(g) for g in each])
        for i, each in enumerate(gates)
    ]
    torch.testing.assert_close(run_layer("gru", x, torch.zeros(1, 1, 40), wide)[0], torch.cat(expected))


@pytest.mark.parametrize(
    ("cell", "gate", "block"), [("lstm", "forget", 1), ("lstm", "output", 3), ("gru", "update", 1)]
)
def test_gate_openings_follow_from_torchs_states(cell, gate, block):
    model, ids = random_model(cell), np.array([4, 7, 5, 5, 9], np.int32)
    x = model.network.embedding(torch.tensor([2, *ids]))
    h = model.network.recurrent(x)[0]
    w_ih, w_hh, b_ih, b_hh = model.network.recurrent.all_weights[0]
    expected = (x[1:] @ w_ih.T + b_ih + h[:-1] @ w_hh.T + b_hh).split(10, 1)[block].sigmoid().mean(1)
    assert inside.gate_openings(model, ids)[gate] == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_memory_is_the_gradient_that_torch_gives(cell):
    model, ids = random_model(cell), [4, 7, 5, 5, 9]
    x = model.network.embedding(torch.tensor([2, *ids[:-1]])).requires_grad_()
    logits = nn.functional.linear(model.network.recurrent(x)[0][-1], *model.network.output_layer())
    expected = torch.autograd.grad(logits.log_softmax(0)[9], x)[0].norm(dim=1)[1:]
    assert inside.memory(model, np.array(ids, np.int32)) == pytest.approx(expected.numpy(), rel=1e-3)
