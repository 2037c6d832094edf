"""A cell of one's own, and the two examples."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import textgen
from tests.helpers import STORY, plain_losses, random_model
from textgen import Text, TextgenError
from textgen.cli import main
from textgen.inference.step import Steps
from textgen.models.own import from_file

EXAMPLES = Path(__file__).parent.parent / "examples"
PLACES = {"mgu": f"{EXAMPLES}/minimal_gated.py:MGU", "attention": f"{EXAMPLES}/attention.py:Attention"}
SMALL = {"hidden": 16, "embedding": 8, "tokens": "word", "lines": True, "precision": "fp32"}
SMALL |= {"sample_length": 8}


def test_torchs_gru_cell_with_the_grus_weights_gives_the_grus_losses():
    gru, own = random_model("gru", layers=2), random_model(nn.GRUCell, layers=2, scale=0)
    own.network.load_state_dict(gru.network.state_dict())
    [score] = textgen.perplexity(own, "abcfed" * 5)
    assert score.losses == pytest.approx(plain_losses(gru, score.ids), abs=1e-4)
    # One seed gives the two the same starting weights, so they also learn alike.
    raced = textgen.train(
        Text(STORY), cells=["gru", nn.GRUCell], steps=15, dropout=0.1, weight_drop=0.2, **SMALL
    )
    ours, theirs = (model.record["history"]["train"]["loss"] for model in raced.models)
    assert theirs == pytest.approx(ours, abs=5e-3) and ours[-1] < ours[0] - 0.15


@pytest.mark.parametrize("name", PLACES)
def test_an_example_races_resumes_loads_and_is_used_like_any_cell(name, tmp_path):
    cell, settings = from_file(PLACES[name]), {"steps": 50, "batch": 16, "window": 10, "rate": 0.03, **SMALL}
    unbroken = textgen.train(Text(STORY), cells=["lstm", cell], **settings)
    lstm, own = unbroken.results
    assert own["cell"] == name and own["tokens_seen"] == lstm["tokens_seen"] and own["valid_loss"] < 1.9

    def stop(race, event):
        return event.kind == "progress" and event.data["step"] > 9 and race.stop.set()

    textgen.train(Text(STORY), tmp_path, cells=["lstm", cell], watch=stop, **settings)
    for attempt in (
        lambda: textgen.load(tmp_path),
        lambda: textgen.train(Text(STORY), tmp_path, resume=True),
    ):
        with pytest.raises(
            TextgenError, match=rf"needs the cell class {cell.__name__}.*cells=\[{cell.__name__}\]"
        ):
            attempt()
    textgen.train(Text(STORY), tmp_path, cells=["lstm", cell], resume=True)
    model = textgen.load(tmp_path, cells=[cell])[1]
    assert all(map(torch.equal, model.network.parameters(), unbroken.models[1].network.parameters()))

    [beam], [greedy] = (
        textgen.beam(model, "The", width=1),
        textgen.generate(model, "The", temperature=0, until_end=True),
    )
    assert beam.ids == greedy.ids and beam.finished
    [score] = textgen.perplexity(model, "The" + greedy.text + "\nthe")
    assert beam.log_probability == pytest.approx(-score.losses[1:-1].sum(), abs=1e-3)
    assert set(textgen.trace(model, "The cat")) == {"mgu": set("fnh"), "attention": {"h"}}[name]


def test_the_minimal_cell_is_a_gru_with_one_gate_for_two():
    cell, x, h = from_file(PLACES["mgu"])(3, 4), torch.randn(2, 3), torch.randn(2, 4)
    (w_f, u_f), (w_n, u_n) = (layer.weight.split([3, 4], 1) for layer in (cell.gate, cell.candidate))
    f = torch.sigmoid(x @ w_f.T + h @ u_f.T + cell.gate.bias)
    torch.testing.assert_close(
        cell(x, h), h.lerp(torch.tanh(x @ w_n.T + (f * h) @ u_n.T + cell.candidate.bias), f)
    )


def test_attention_sees_its_last_32_inputs_and_no_more():
    network = random_model(from_file(PLACES["attention"]), scale=1).network
    network.recurrent[0].distance.zero_()
    ids = torch.full((40, 2), 4)
    ids[0, 1] = 5
    logits, _ = network(ids)
    assert ((logits[:, 0] - logits[:, 1]).abs() > 1e-5).any(-1).tolist() == [True] * 32 + [False] * 8


@pytest.mark.fast
@pytest.mark.onnx
def test_a_cell_of_simple_parts_gets_the_fast_step_and_any_other_the_plain_one(tmp_path):
    simple, other = (random_model(from_file(place), scale=1) for place in PLACES.values())
    assert Steps(simple.network).fast and not Steps(other.network).fast
    with pytest.raises(TextgenError, match="calls view, which cannot be exported"):
        textgen.export(other, tmp_path / "step.onnx")


def test_the_command_line_takes_a_cell_from_a_file(tmp_path, capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--cell", PLACES["mgu"]]) == 0
        return capsys.readouterr().out

    training = ["train", "python-docs", "--out", tmp_path, "--json"]
    first = json.loads(run(*training, "--steps", 2, "--cells", "gru", "--hidden", "mgu=8,gru=9"))
    resumed = json.loads(run(*training, "--steps", 4, "--resume"))
    assert [(row["cell"], row["steps"]) for row in first + resumed] == [
        ("gru", 2),
        ("mgu", 2),
        ("gru", 4),
        ("mgu", 4),
    ]
    assert len(json.loads(run("generate", tmp_path, "--json"))) == 2
    assert "mgu.safetensors" in run("perplexity", tmp_path, "--text", "The")
    assert len(run("beam", tmp_path / "mgu", "--prompt", "The").splitlines()) == 6
    assert main(["generate", str(tmp_path)]) == 2 and "--cell FILE.py:MGU" in capsys.readouterr().err


class Mine(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.layer, self.size = nn.Linear(input_size, hidden_size), hidden_size

    def forward(self, x, h):
        return self.layer(x) + h


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"forward": nn.Module.forward}, r"no method forward\(self, x, h\)"),
        ({"__init__": lambda self, size: None}, r"Mine\(input_size, hidden_size\) failed: TypeError"),
        ({"forward": lambda self, x, h: x}, r"returned \[3, 16\], but must .* \[3, 24\]"),
        ({"forward": lambda self, x, h: self.layer(x).squeeze()}, r"returned \[24\], but must .* \[1, 24\]"),
        ({"forward": lambda self, x, h: nn.functional.dropout(self.layer(x))}, "two results for one input"),
        ({"forward": lambda self, x, h: self.layer(x) / x.norm()}, "mixes the rows"),
        (
            {
                "__init__": lambda self, *sizes: (
                    Mine.__init__(self, *sizes) or setattr(self, "all", [nn.Linear(*sizes)])
                )
            },
            "plain list",
        ),
        ({"forward": lambda self, x, h: None}, "returned NoneType"),
        ({"forward": lambda self, x, h: (h, h)}, "add a method zero_state"),
        ({"forward": lambda self, x, h: self.layer(h)}, r"x of \[3, 16\].*3x24.*test_own_cells.py:\d+"),
        (
            {"zero_state": lambda self, batch: (torch.zeros(self.size, batch),)},
            r"gave \(\[24, 3\]\).*\[3, 24\]",
        ),
    ],
)
def test_a_faulty_cell_gets_a_message_to_act_on(changes, message):
    with pytest.raises(TextgenError, match=message):
        textgen.train(Text(STORY), cells=[type("Mine", (Mine,), changes)])


def test_a_wrong_kind_of_cell_or_a_changed_one_is_named(tmp_path):
    for cell, message in (
        (Mine(2, 2), "Pass the class itself"),
        (type("LSTM", (Mine,), {}), "Rename"),
        (nn.GRU, "Use nn.GRUCell"),
        (nn.LSTMCell, "zero_state"),
    ):
        with pytest.raises(TextgenError, match=message):
            textgen.train(Text(STORY), cells=[cell])
    random_model(Mine).save(path := tmp_path / "mine.safetensors")
    with pytest.raises(TextgenError, match="do not fit the class Mine"):
        textgen.load(path, cells=[type("Mine", (nn.GRUCell,), {})])


def test_a_seed_repeats_a_cell_that_has_dropout_of_its_own_and_weight_drop_is_not_lost_silently():
    class Noisy(Mine):
        def forward(self, x, h):
            return nn.functional.dropout(self.layer(x).tanh(), 0.5, self.training) + h / 2

    notes = set()
    first, second = (
        textgen.train(
            Text(STORY), cells=["gru", Noisy], steps=6, weight_drop=0.2, **SMALL,
            watch=lambda race, _: notes.update(map(str, race.plan.notes())),
        )
        for _ in range(2)
    )  # fmt: skip
    assert first.results[1]["valid_loss"] == second.results[1]["valid_loss"]
    assert notes == {"noisy has no weight_hh, so it gets no weight drop and no orthogonal start."}


def test_a_class_that_is_defined_again_is_the_one_trained_further():
    first, again = textgen.train(Text(STORY), cells=Mine, steps=1, **SMALL), type("Mine", (Mine,), {})
    assert textgen.train(Text(STORY), start_from=first, cells=again, steps=1).models[0].network.cell is again
    assert len(textgen.perplexity([first, first], "the")) == 2
    for wrong in (
        lambda: textgen.generate(first.models[0].network),
        lambda: textgen.perplexity(first, ["the"]),
    ):
        with pytest.raises(TextgenError, match="not"):
            wrong()
