"""Each fast path gives the plain path's numbers, and steps aside when it would not."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import textgen
from tests.helpers import STORY, plain_log_probabilities, plain_losses, random_model
from textgen.data.vocabulary import BOS
from textgen.fast import arithmetic, loss
from textgen.fast import network as fast_network
from textgen.fast.graph import step_graph
from textgen.fast.layers import run_layer
from textgen.fast.search import place_in_running_sum
from textgen.inference import scoring
from textgen.inference.step import Steps
from textgen.models import cells
from textgen.models.network import Recurrent
from textgen.models.state import parts_of
from textgen.settings import CELLS, Sampling

pytestmark = pytest.mark.fast
CPU = torch.device("cpu")
PACKAGE = Path(textgen.__file__).parent
SMALL = {"hidden": 16, "embedding": 8, "steps": 12, "precision": "fp32", "sample_length": 0}


def compare_with_torch(cell, steps, batch, hidden, device=CPU, dtype=torch.float32, tolerance=1e-4):
    torch.manual_seed(0)
    plain = getattr(nn, cell.upper())(5, hidden).to(device)
    x = torch.randn(steps, batch, 5, device=device, requires_grad=True)
    state = torch.randn(1 + (cell == "lstm"), batch, hidden, device=device, requires_grad=True)
    inputs, probe = [x, state, *plain.all_weights[0]], torch.randn(steps, batch, hidden, device=device)
    expected, after = plain(x, (state[:1], state[1:]) if cell == "lstm" else state)
    start = state.to(dtype).unbind() if cell == "lstm" else state.to(dtype)[0]
    ours, our_after = run_layer(cell, x.to(dtype), start, [w.to(dtype) for w in inputs[2:]])
    pairs = [(ours, expected), *zip(parts_of([our_after]), parts_of([after]), strict=True)]
    pairs += zip(*(torch.autograd.grad((y * probe).sum(), inputs) for y in (ours, expected)), strict=True)
    for got, wanted in pairs:
        assert (got - wanted).norm() <= tolerance * wanted.norm() + 1e-6


@given(st.sampled_from(CELLS), st.integers(1, 9), st.integers(1, 5), st.integers(1, 20))
def test_a_layer_and_its_gradients_equal_torch(cell, steps, batch, hidden):
    compare_with_torch(cell, steps, batch, hidden)


@pytest.mark.parametrize("cell", CELLS)
def test_the_fastest_arithmetic_stays_close_to_torch(cell):
    compare_with_torch(cell, 12, 8, 32, dtype=arithmetic.fastest_dtype(CPU), tolerance=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("cell", CELLS)
def test_layers_on_cuda_stay_close_to_torch(cell):
    cuda = torch.device("cuda")
    compare_with_torch(cell, 12, 8, 32, cuda, arithmetic.fastest_dtype(cuda), 0.03)


def test_the_loss_in_chunks_equals_cross_entropy(monkeypatch):
    monkeypatch.setattr(loss, "_CHUNK", 1)
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in ((700, 8), (30, 8), (30,))]
    targets = torch.randint(30, (700,))
    ours = loss.cross_entropy(*inputs, targets, targets != 1)[0]
    plain = nn.functional.cross_entropy(nn.functional.linear(*inputs), targets, ignore_index=1)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(plain, inputs))


def test_the_sampled_softmax_stands_in_for_the_whole_one():
    generator = torch.Generator().manual_seed(0)
    counts = 1e5 / torch.arange(1, 3001)
    weight, features = torch.randn(3000, 8, generator=generator) / 3, torch.randn(200, 8, generator=generator)
    bias, sampled, gaps, errors = counts.log(), loss.SampledSoftmax(counts, 256, generator, False), [], []
    logits = features.requires_grad_() @ weight.T + bias
    for _ in range(30):
        targets = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
        chosen, _ = sampled.draw(targets)
        assert len(chosen) < 600 and torch.isin(targets, chosen).all()
        both = (
            sampled.loss(features, weight, bias, targets, targets >= 0),
            nn.functional.cross_entropy(logits, targets),
        )
        ours, whole = (torch.autograd.grad(each, features, retain_graph=True)[0] for each in both)
        gaps.append((both[0] - both[1]).item())
        errors.append((ours - whole).norm() / whole.norm())
    assert abs(np.mean(gaps)) < 0.03 and np.mean(errors) < 0.15


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("forgets", [True, False])
def test_a_long_text_read_side_by_side_scores_as_if_read_in_one_line(cell, forgets, monkeypatch):
    monkeypatch.setattr(fast_network, "STRETCH", 64)
    monkeypatch.setattr(fast_network, "BLOCK", 8)
    network = (model := random_model(cell, scale=1)).network
    if not forgets and cell == "rnn":
        network.recurrent[0].weight_hh[0] = 20 * torch.eye(10)[0]  # this unit latches
    elif not forgets:
        network.recurrent[0].bias_hh[10:20] += 6  # the gate that keeps the state
    ids = np.random.default_rng(0).integers(4, 10, 2500).astype(np.int32)
    first, _ = next(fast_network.fast_network(network).read(torch.tensor([BOS, *ids])[:, None]))
    assert len(first) == 64 * (32 if forgets else 4)  # all the stretches, or only those known to be right
    assert scoring.token_losses(network, ids) == pytest.approx(plain_losses(model, ids), abs=2e-4)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("name", ["ag-news", "tang-poems"])
@pytest.mark.onnx
def test_the_steps_are_exact_or_within_a_thousandth_of_a_nat(shipped, name, cell):
    model = shipped(name)[CELLS.index(cell)]
    steps, ids = Steps(model.network), textgen.generate(model, length=400, seed=9, top_p=0.99)[0].ids
    assert steps.exact.batches and steps.fast.rounded.batches
    assert steps.for_sampling(Sampling()) is steps.fast.rounded
    for settings in (Sampling(temperature=0), Sampling(top_k=5), Sampling(top_p=0.9)):
        assert steps.for_sampling(settings) is steps.exact

    def logits_of(step):
        state, rows = [part.numpy() for part in parts_of(model.network.zero_state(1))], []
        for token in [BOS, *ids]:
            logits, state = step([token], state)
            rows.append(logits)
        return torch.from_numpy(np.concatenate(rows))

    logits, plain = logits_of(steps.exact), plain_log_probabilities(model.network.state_dict(), cell, ids)
    torch.testing.assert_close(logits.log_softmax(-1), plain, atol=5e-4, rtol=0)
    exact, rounded = (
        (each.double() / steps.fast.coldest).log_softmax(-1)
        for each in (logits, logits_of(steps.fast.rounded))
    )
    assert 0 < (exact.exp() * (exact - rounded)).sum(-1).mean() < 0.001


def test_rounding_to_8_bits_goes_to_the_nearest_level():
    network = random_model(words=[chr(0x100 + i) for i in range(900)], hidden=64, scale=1).network
    *_, levels = (each for each in step_graph(network, rounded=True)[1].values() if each.dtype == np.uint8)
    weight = network.output.weight
    expected = weight / weight.abs().amax(1, keepdim=True) * 127
    assert np.abs(levels.T - 128.0 - expected.numpy()).max() <= 0.501


def race(**choices):
    """The training curves, and which cells had a fused fast path."""
    fused = {}

    def watch(race, _):
        fused.update({cell: bool(each.fast and each.fast.fast.fused) for cell, each in race.learners.items()})

    trained = textgen.train(textgen.Text(STORY), watch=watch, **SMALL | choices)
    return {model.cell: model.record["history"]["train"]["loss"] for model in trained.models}, fused


@pytest.mark.onnx
def test_the_fast_paths_are_the_default_and_plain_turns_them_off_with_the_same_result():
    choices = {"dropout": 0.2, "weight_drop": 0.3, "layers": 2, "tie": True, "optimizer": "adam"}
    (fast, fused), (plain, not_fused) = race(**choices), race(plain=True, **choices)
    assert all(fused.values()) and not any(not_fused.values())
    for cell in CELLS:
        assert fast[cell] == pytest.approx(plain[cell], abs=1e-3)
    network = random_model().network
    assert Steps(network).fast and not Steps(network, plain=True).fast
    assert fast_network.fast_network(network).fused and not fast_network.fast_network(network, plain=True)


def test_an_edit_to_the_source_changes_the_curve_the_perplexity_and_the_text(tmp_path, trained):
    shutil.copytree(PACKAGE, tmp_path / "textgen")
    source = (file := tmp_path / "textgen/models/cells.py").read_text("utf-8")
    file.write_text(source.replace("self.f(sigmoid(sum_f))", "self.f(0 * sigmoid(sum_f))"), "utf-8")
    program = f"""
import textgen
lstm, run = {str(trained / "lstm")!r}, textgen.train("python-docs", cells="lstm", **{SMALL})
curve, [score] = run.models[0].record["history"]["train"]["loss"], textgen.perplexity(lstm, "the cat saw a")
print(result := [curve[-1], score.loss, textgen.generate(lstm, length=200, seed=0)[0].ids])
"""
    exec(program, original := {})
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    edited = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    (curve, score, text), before = ast.literal_eval(edited.stdout.decode()), original["result"]
    assert abs(curve - before[0]) > 0.005 and abs(score - before[1]) > 0.05 and text != before[2]


@pytest.mark.onnx
def test_a_subtle_edit_made_while_the_program_runs_is_noticed(monkeypatch):
    network, forward = random_model().network, cells.LSTM.forward
    before = Steps(network).fast

    def clamped(self, x, state):
        h, c = forward(self, x, state)
        return h, c.clamp(-10, 10)

    monkeypatch.setattr(cells.LSTM, "forward", clamped)
    assert before and not Steps(network).fast and not fast_network.fast_network(network).fused
    assert race(cells="lstm,gru")[1] == {"lstm": False, "gru": True}


def test_an_edit_that_acts_only_in_training_or_late_in_a_window_is_noticed(monkeypatch):
    forward, unroll = cells.GRU.forward, Recurrent.forward
    monkeypatch.setattr(
        cells.GRU, "forward", lambda self, x, h: forward(self, x, h) * (1 - self.training / 9)
    )
    assert race(cells="lstm,gru", steps=1)[1] == {"lstm": True, "gru": False}
    monkeypatch.setattr(
        Recurrent, "forward", lambda self, x, *more: unroll(self, torch.cat([x[:20], 0 * x[20:]]), *more)
    )
    assert race(cells="lstm", steps=1)[1] == {"lstm": False}


@given(
    st.lists(st.sampled_from([0, 0, 0.5, 1, 3]), min_size=1, max_size=400).filter(any),
    st.floats(0, 1, exclude_max=True),
)
def test_the_search_by_blocks_finds_the_place_in_the_whole_running_sum(weights, share):
    ends, place = np.cumsum(weights), place_in_running_sum(np.array(weights, np.float32), share)
    assert weights[place] and ends[place] - weights[place] - 1e-9 <= share * ends[-1] <= ends[place] + 1e-9


@pytest.mark.parametrize("part", ["", "recurrent", "recurrent.0", "recurrent.0.f", "output"])
@pytest.mark.onnx
def test_a_hook_fires_in_scoring_generation_and_search_until_it_is_removed(part):
    model, calls = random_model(), []
    textgen.generate(model, length=1)
    with model.network.get_submodule(part).register_forward_hook(lambda *_: calls.append(1)):
        for use in (textgen.perplexity, textgen.generate, textgen.beam):
            calls.clear()
            use(model, "abc" * 30)
            assert calls
    assert Steps(model.network).fast


def test_a_hook_added_during_a_race_acts_on_it():
    def watch(race, event):
        if event.kind == "progress" and event.data["step"] == 1:
            race.learners["gru"].network.output.register_forward_hook(lambda *call: call[2] * 0)

    [model] = textgen.train(textgen.Text(STORY), cells="gru", watch=watch, **SMALL).models
    assert model.record["history"]["train"]["loss"][-1] == pytest.approx(
        np.log(len(model.vocabulary)), abs=1e-3
    )


def test_changed_weights_change_the_next_text():
    model = random_model(words=[chr(0x100 + i) for i in range(40)], scale=1.5)
    for change in (
        lambda n: n.recurrent[0].weight_hh.data.zero_(),
        lambda n: n.embedding.weight.numpy()[9].fill(5),
    ):
        [before] = textgen.generate(model, chr(0x105), seed=1, length=300)
        change(model.network)
        after, plain = (
            textgen.generate(model, chr(0x105), seed=1, length=300, plain=p)[0] for p in (False, True)
        )
        assert before.ids != after.ids == plain.ids


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_a_private_call_that_is_missing_or_wrong_only_costs_speed(fault, monkeypatch):
    expected, model = race(optimizer="adam")[0], random_model(scale=1)

    def broken(real):
        def call(*args, **options):
            if fault == "missing":
                raise AttributeError("gone")
            result = real(*args, **options | ({"lr": 9} if "lr" in options else {}))
            return (
                result and [2 * each for each in result] if isinstance(result, tuple | None) else 2 * result
            )

        return call

    for owner, name in ((torch, "lstm"), (torch, "_fused_adam_"), (arithmetic, "_product")):
        monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    monkeypatch.setattr(arithmetic, "_has_onednn", arithmetic._has_onednn.__wrapped__)
    curves, fused = race(optimizer="adam")
    assert fused == {"rnn": True, "lstm": False, "gru": True}
    assert all(curves[cell] == pytest.approx(expected[cell], abs=1e-3) for cell in CELLS)
    assert textgen.perplexity(model, "abca")[0].losses == pytest.approx(
        plain_losses(model, [4, 5, 6, 4]), abs=1e-5
    )


def test_only_the_fast_package_names_a_private_torch_call():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("fast/*.py")):
        assert not re.search(r"torch\.(\w+\.)*(_[a-z]|ops\b|lstm\b|gru\b)", path.read_text("utf-8")), path
