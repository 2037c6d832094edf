"""The plain model and the views inside it, against `torch.nn`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import textgen
from tests.helpers import plain_log_probabilities, random_model
from textgen.data.vocabulary import BOS
from textgen.inference import inside
from textgen.models.cells import BUILT_IN, GRU
from textgen.models.dropout import Dropout
from textgen.models.network import Network
from textgen.models.sizes import weight_shapes
from textgen.settings import CELLS, Shape


def torch_layers(model):
    shape, weights = model.network.shape, model.network.state_dict()
    layers = getattr(nn, model.cell.upper())(shape.embedding, shape.hidden, shape.layers)
    layers.load_state_dict({k.split(".")[1]: w for k, w in weights.items() if k.startswith("recurrent")})
    return layers.requires_grad_(False)


@given(
    st.sampled_from(CELLS),
    st.integers(1, 3),
    st.booleans(),
    st.lists(st.integers(3, 9), min_size=2, max_size=9),
)
def test_the_network_gives_torchs_logits_in_one_call_or_two(cell, layers, tie, ids):
    network = random_model(cell, scale=1.5, layers=layers, tie=tie).network
    column = torch.tensor([BOS, *ids])[:, None]
    first, state = network(column[:2])
    logits = torch.cat([first, network(column[2:], state)[0]])[:, 0]
    torch.testing.assert_close(
        logits.log_softmax(-1), plain_log_probabilities(network.state_dict(), cell, ids)
    )


@given(st.sampled_from(CELLS), st.integers(1, 3), st.booleans())
def test_shapes_are_known_without_building_a_network(cell, layers, tie):
    network = Network(BUILT_IN[cell], 11, shape := Shape(4, 7, layers, tie))
    assert weight_shapes(BUILT_IN[cell], 11, shape) == {
        k: tuple(w.shape) for k, w in network.state_dict().items()
    }
    assert network.sizes.total == sum(w.numel() for w in network.parameters())


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.3, 0, torch.Generator().manual_seed(0))(torch.ones(301, 333))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_two_directions_fed_one_token_at_a_time_are_one_wider_forward_gru():
    torch.manual_seed(0)
    both, wide = nn.GRU(10, 20, bidirectional=True), GRU(10, 40)
    for i, (weight, *halves) in enumerate(zip(wide.parameters(), *both.all_weights, strict=True)):
        gates = zip(*(half.chunk(3) for half in halves), strict=True)
        weight.data = torch.cat([torch.block_diag(*g) if i == 1 else torch.cat(g) for g in gates])
    state, h = None, torch.zeros(1, 40)
    for x in torch.randn(9, 1, 10):
        expected, state = both(x[None], state)
        torch.testing.assert_close(h := wide(x, h), expected[0])


@pytest.mark.parametrize(("cell", "symbols"), [("rnn", "h"), ("lstm", "ifgohc"), ("gru", "rznh")])
def test_a_trace_holds_torchs_states_and_the_gates_that_make_them(cell, symbols):
    model = random_model(cell, layers=2, scale=1.5)
    trace, layers, state = textgen.trace(model, "adbbf"), torch_layers(model), None
    assert {name: tuple(each.shape) for name, each in trace.items()} == dict.fromkeys(symbols, (5, 2, 10))
    w_ih, w_hh, b_ih, b_hh = layers.all_weights[0]
    for t, x in enumerate(model.network.embedding(torch.tensor([BOS, 4, 7, 5, 5, 9])), -1):
        before, state = state, layers(x[None], state)[1]
        if t < 0:
            continue
        expected = dict(zip("hc", state, strict=True)) if cell == "lstm" else {"h": state}
        torch.testing.assert_close({name: trace[name][t] for name in expected}, expected)
        from_x, from_h = w_ih @ x + b_ih, w_hh @ (before[0] if cell == "lstm" else before)[0] + b_hh
        for name, total in zip(symbols[:-2], (from_x + from_h).split(10), strict=False):
            torch.testing.assert_close(trace[name][t, 0], total.tanh() if name == "g" else total.sigmoid())
        if cell == "gru":
            candidate = (from_x[20:] + trace["r"][t, 0] * from_h[20:]).tanh()
            torch.testing.assert_close(trace["n"][t, 0], candidate)


@pytest.mark.parametrize("cell", CELLS)
def test_memory_is_the_gradient_that_torch_gives(cell):
    model, ids = random_model(cell), [4, 7, 5, 5, 9]
    x = model.network.embedding(torch.tensor([2, *ids[:-1]])).requires_grad_()
    logits = model.network.output(torch_layers(model)(x)[0][-1])
    expected = torch.autograd.grad(logits.log_softmax(0)[9], x)[0].norm(dim=1)[1:]
    assert inside.memory(model, np.array(ids, np.int32)) == pytest.approx(expected.numpy(), rel=1e-3)
