"""The views inside a model: their numbers, the interventions, the search for units, and the embedding."""

import asyncio
import base64
import json
import math
import random
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, sigmoid, tanh

import textgen
from examples.minimal_gated import MGU
from tests.helpers import plain_log_probabilities, plain_losses, random_model
from textgen.data.vocabulary import BOS, UNK
from textgen.inference import embedding, inside, units
from textgen.inference.interventions import Hold, Silence, Wipe, altered, outcome
from textgen.inference.patterns import patterns_in
from textgen.inference.wires import wires_of
from textgen.messages import TextgenError
from textgen.models.catalog import shipped_sets
from textgen.models.cells import GRU, LSTM
from textgen.ui import inside_cache, inside_tab, inside_words
from textgen.ui.inside_examples import EXAMPLES
from textgen.ui.wiring import Form
from textgen.ui.words import Words

TEXT = "abcafedbbac"
VIEWS = ("cells", "remarks", "step", "sums", "units", "change", "memory", "words")


def ids_of(model, text=TEXT):
    return inside.passage(model, text).ids


@torch.no_grad()
def reference(model, ids, layer=0):
    """Every term of the equations, [1 + tokens, size]. The states are from torch.nn's own cells."""
    weights, cell = model.network.state_dict(), model.cell
    x = weights["embedding.weight"][[BOS, *ids.tolist()]]
    x = nn.functional.layer_norm(x, x.shape[1:]) if model.network.shape.tie else x
    for below in range(layer + 1):
        own = getattr(nn, f"{cell.upper()}Cell")(x.shape[1], model.network.shape.hidden)
        own.load_state_dict({name: weights[f"recurrent.{name}_l{below}"] for name in own.state_dict()})
        state, states, found = None, [], {"x": x}
        for row in x:
            states.append(state := own(row, state))
        parts = zip(*states, strict=True) if cell == "lstm" else [states]
        for symbol, rows in zip("hc", parts, strict=False):
            found[symbol] = torch.stack(list(rows))
            found[symbol + "-"] = torch.cat([0 * found[symbol][:1], found[symbol][:-1]])
        x = found["h"]
    for n, s in enumerate({"rnn": "h", "lstm": "ifgo", "gru": "rzn"}[cell]):  # torch's documented order
        rows = slice(n * own.hidden_size, (n + 1) * own.hidden_size)
        w, u = found["x"] @ own.weight_ih[rows].T, found["h-"] @ own.weight_hh[rows].T
        a, b = own.bias_ih[rows], own.bias_hh[rows]
        found |= {"W" + s: w, "U" + s: u, "B" + s: (a + b).expand_as(w), "X" + s: w + a, "H" + s: u + b}
        if s == "n":
            found[s] = tanh(w + a + found["r"] * (u + b))
        elif s != "h":
            found[s] = (tanh if s == "g" else sigmoid)(w + u + a + b)
    return {symbol: each.numpy() for symbol, each in found.items()}


def adds_up(equation):
    """Whether an equation, as its numbers are drawn, is true but for their rounding."""
    left, right = equation.replace("−", "-").replace("×", "*").split("=")
    functions = {"σ": lambda x: 1 / (1 + math.exp(-x)), "tanh": math.tanh}
    return eval(right, functions) == pytest.approx(float(left), rel=2e-3, abs=4e-3)


class Drawn(HTMLParser):
    """The attributes of every element in a view."""

    def __init__(self, html):
        super().__init__()
        self.html, self.elements = html, []
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.elements.append({"tag": name, **dict(attributes)})

    def having(self, attribute):
        return [each[attribute] for each in self.elements if attribute in each]

    @property
    def data(self):
        return json.loads(self.having("data")[0])


@pytest.fixture
def show(studio, tmp_path, monkeypatch):
    """Draws one of the tab's views. `models` is a shipped set's name, or a list of models."""
    tab, shipped = inside_tab.InsideTab(studio, Words("en")), studio.library.models
    monkeypatch.setattr(studio.library, "models", lambda o, name: own if name == "own" else shipped(o, name))
    own = []

    async def last(reply):
        reply = await reply if asyncio.iscoroutine(reply) else [each async for each in reply][-1]
        return reply if isinstance(reply, str) else reply["html"]

    def draw(view, models, **fields):
        own[:] = models
        values = tab.defaults() | {"models": models if isinstance(models, str) else "own"} | fields
        return Drawn(asyncio.run(last(tab.methods[view](Form("someone", values, tmp_path)))))

    return draw


def unpacked(text):
    return np.frombuffer(base64.b64decode(text), np.int8) / 127


# Every drawn number is torch.nn's


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize(("layer", "tie"), [(0, True), (0, False), (1, False)])
def test_every_number_of_the_step_view_is_that_of_torch_nn(show, cell, layer, tie):
    model = random_model(cell, words="abcdefghij", layers=2, tie=tie)
    ids, fields = ids_of(model), {"text": TEXT, "layer": str(layer)}
    expected, step = reference(model, ids, layer), show("step", [model], **fields)
    assert set(step.having("data-symbol")) == set(step.data["vectors"]) >= {"x", "h-", "h"}
    for symbol, packed in step.data["vectors"].items():
        rows = expected[symbol][:1] if symbol.endswith("-") else expected[symbol]
        assert unpacked(packed) == pytest.approx(rows.clip(-1, 1).ravel(), abs=0.51 / 127), symbol

    chances = plain_log_probabilities(model.network.state_dict(), cell, ids.tolist()).exp()
    for bars, row, true in zip(step.data["guesses"], chances, [*TEXT, None], strict=True):
        assert bars[0][0] == model.vocabulary.tokens[row.argmax()]
        assert [token for token, _, _, is_true in bars if is_true] == [true] * bool(true)
        for token, chance, _, _ in bars:
            assert chance == pytest.approx(float(row[model.vocabulary.tokens.index(token)]), abs=1e-4)

    sums = show("sums", [model], **fields, unit="7")
    assert set(sums.having("data-number")) == set(sums.data["numbers"])
    for name, numbers in sums.data["numbers"].items():
        drawn = [float(each.replace("−", "-")) for each in numbers]
        assert drawn == pytest.approx(expected[name][:, 7], abs=6e-4), name
    for equation, _ in inside_tab.inside_step.EQUATIONS[cell]:
        for place in range(len(ids) + 1):
            numbers = {name: each[place] for name, each in sums.data["numbers"].items()}
            assert adds_up(" ".join(numbers.get(term, term) for term in equation.split())), equation


@pytest.mark.parametrize("symbol", ["c", "f"])
def test_the_coloured_text_and_the_heat_map_are_those_of_torch_nn(show, symbol):
    model = random_model()
    values = reference(model, ids_of(model))[symbol][1:]
    view = show("units", [model], text=TEXT, unit="4", symbol=symbol)
    drawn = [float(each["data-help"].replace("−", "-")) for each in view.elements if "data-place" in each]
    assert drawn == pytest.approx(values[:, 4], abs=6e-4)
    order, likeness = view.data["order"], np.corrcoef(values.T)[4]
    assert order == np.argsort(-likeness).tolist()
    scaled = values / (np.quantile(abs(values), 0.95, axis=0) if symbol == "c" else 1)
    assert unpacked(view.data["heat"]) == pytest.approx(scaled.clip(-1, 1).T[order].ravel(), abs=0.51 / 127)


def test_the_memory_view_is_the_gradient_through_torch_nn(show):
    model, boxed = random_model("gru"), 8
    ids, weights = ids_of(model), model.network.state_dict()
    layer = nn.GRU(6, 10)
    layer.load_state_dict({name: weights[f"recurrent.{name}"] for name in layer.state_dict()})
    x = weights["embedding.weight"][[BOS, *ids[:boxed].tolist()]].requires_grad_()
    (layer(x)[0][-1] @ weights["output.weight"].T).log_softmax(0)[ids[boxed]].backward()
    sizes = x.grad.norm(dim=1)[1:]
    figure = json.loads(show("memory", [model], text=TEXT, boxed=boxed).having("figure")[0])
    assert figure["data"][0]["y"] == pytest.approx((sizes / sizes.max()).tolist(), rel=1e-3)


def test_an_edited_cell_is_not_drawn_with_the_textbook_equations(show, monkeypatch):
    model, forward = random_model("gru"), GRU.forward
    assert wires_of(model.network, ids_of(model)).textbook == "gru"
    monkeypatch.setattr(GRU, "forward", lambda self, x, h: forward(self, x, h).relu())
    assert set(show("sums", [model], text=TEXT).data["numbers"]) == {*"rznh", "h-"}


# Interventions


class HeldLSTM(LSTM):
    held = None

    def forward(self, x, state):
        h, c = state
        sum_i, sum_f, sum_g, sum_o = (self.from_input(x) + self.from_state(h)).chunk(4, dim=-1)
        gates = edited(self.held, i=sigmoid(sum_i), f=sigmoid(sum_f), o=sigmoid(sum_o))
        c = gates["f"] * c + gates["i"] * tanh(sum_g)
        return gates["o"] * tanh(c), c


class HeldGRU(GRU):
    held = None

    def forward(self, x, h):
        (x_r, x_z, x_n), (h_r, h_z, h_n) = self.from_input(x).chunk(3, -1), self.from_state(h).chunk(3, -1)
        gates = edited(self.held, r=sigmoid(x_r + h_r), z=sigmoid(x_z + h_z))
        return gates["z"] * h + (1 - gates["z"]) * tanh(x_n + gates["r"] * h_n)


def edited(hold, **gates):
    if hold:
        gates[hold.gate][:, slice(None) if hold.unit is None else hold.unit] = hold.value
    return gates


@given(
    st.builds(
        Hold, st.sampled_from("ifozr"), st.integers(0, 1), st.integers(0, 1), st.none() | st.integers(0, 9)
    )
)
def test_holding_a_gate_equals_the_same_edit_made_in_the_cell(hold):
    cell, own = ("gru", HeldGRU) if hold.gate in "zr" else ("lstm", HeldLSTM)
    model, by_hand = random_model(cell, layers=2), random_model(own, layers=2)
    by_hand.network.recurrent[hold.layer].held = hold
    ids = ids_of(model)
    ours, theirs = outcome(model, ids, hold, 4, 12), outcome(by_hand, ids, None, 4, 12)
    assert ours.losses == pytest.approx(theirs.losses, abs=1e-5) and ours.sample == theirs.sample
    untouched = outcome(model, ids).losses  # afterwards, so a hook left on the model would show
    assert untouched == pytest.approx(plain_losses(model, ids), abs=1e-5)
    assert not np.array_equal(ours.losses, untouched)


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_a_silenced_unit_is_as_good_as_unwired(cell):
    model, unwired = random_model(cell), random_model(cell)
    unwired.network.recurrent[0].weight_hh[:, 3] = 0
    unwired.network.output.weight[:, 3] = 0
    expected = plain_losses(unwired, ids_of(model))
    assert outcome(model, ids_of(model), Silence(3)).losses == pytest.approx(expected, abs=1e-5)
    assert textgen.perplexity(altered(model, Silence(3)), TEXT)[0].loss == pytest.approx(expected.mean())
    assert not textgen.trace(altered(model, Silence(3)), TEXT)["h"][:, 0, 3].any()


@pytest.mark.parametrize("at", [0, 5, len(TEXT) - 1])
def test_after_a_wipe_the_past_makes_no_difference(at):
    model = random_model(layers=2)
    ids, other = ids_of(model), ids_of(model, "f" * at + TEXT[at:])
    ours, theirs = (outcome(model, each, Wipe(at), at + 1, 20) for each in (ids, other))
    assert ours.sample == theirs.sample
    assert ours.losses[: at + 1] == pytest.approx(plain_losses(model, ids)[: at + 1], abs=1e-5)
    fresh = model.network(torch.from_numpy(ids[at:]).long()[:, None])[0][:, 0].log_softmax(-1)
    assert ours.losses[at + 1 :] == pytest.approx(
        -fresh[range(len(ids) - at - 1), ids[at + 1 :].tolist()], abs=1e-5
    )


def test_a_sample_is_drawn_with_the_models_own_chances():
    model, random_numbers = random_model(), torch.Generator().manual_seed(0)
    drawn, _ = inside.draw(
        model.network, torch.full([20_000], BOS), model.network.zero_state(20_000), random_numbers
    )
    chances = plain_log_probabilities(model.network.state_dict(), "lstm", [])[0, 3:].softmax(0)
    assert (torch.bincount(drawn) / len(drawn)).tolist() == pytest.approx(
        [0, 0, 0, *chances.tolist()], abs=0.015
    )


@pytest.mark.parametrize(
    ("change", "words"), [(Hold("z", 0), "no gate called 'z'"), (Silence(10), "units 0 to 9")]
)
def test_a_change_that_the_cell_has_no_place_for_is_refused(change, words):
    with pytest.raises(TextgenError, match=words):
        altered(random_model(), change)


# The search for units


def bracket_language(seed, words):
    """The same two letters stand inside and outside the brackets, so only a memory can tell which."""
    chance = random.Random(seed)
    letters = lambda: "".join(chance.choices("ab", k=chance.randint(3, 8)))  # noqa: E731
    return "".join(f"{letters()}({letters()})" for _ in range(words))


def inside_brackets(text):
    return np.array([text.rfind("(", 0, n + 1) > text.rfind(")", 0, n + 1) for n in range(len(text))])


def test_the_search_finds_a_unit_that_follows_a_made_up_language_of_brackets(tmp_path):
    text = textgen.Text(bracket_language(0, 2000))
    textgen.train(text, tmp_path, cells=["gru"], tokens="char", steps=300, hidden=16, embedding=8, window=32)
    (model,), fresh = textgen.load(tmp_path), bracket_language(1, 300)
    for searched, slack in (("", 0.15), (fresh, 0.03)):  # its own samples have some stray brackets
        found = {each.pattern: each for each in units.find_units(model, searched)}
        assert set(found) == {"brackets", "memory"}
        unseen = bracket_language(2, 100)
        values = reference(model, ids_of(model, unseen))["h"][1:, found["brackets"].unit]
        r = np.corrcoef(values, inside_brackets(unseen))[0, 1]
        assert abs(r) > 0.8 and found["brackets"].r == pytest.approx(r, abs=slack)
    short = fresh[:150]
    marked = units.find_marked(wires_of(model.network, ids_of(model, short)), inside_brackets(short))
    assert abs(marked.r) > 0.8
    untrained = random_model("gru", "ab()", scale=1, hidden=16)
    assert (
        abs(next(each.r for each in units.find_units(untrained, fresh) if each.pattern == "brackets")) < 0.6
    )


def test_a_fit_by_chance_does_not_survive_the_other_text():
    model, chance = random_model(hidden=400, scale=1), random.Random(0)
    wires = wires_of(model.network, ids_of(model, "".join(chance.choices("abcdef", k=24))))
    marks = [np.array(chance.choices([True, False], k=24)) for _ in range(30)]
    best = np.mean([abs(units.correlation(wires.vectors["h"][1:], each)).max() for each in marks])
    checked = [found.r for each in marks if (found := units.find_marked(wires, each)).r is not None]
    assert best > 0.4 and np.mean(np.abs(checked)) < 0.3
    assert units.find_marked(wires, np.arange(24) < 3).r is None  # one span leaves nothing to check with


def test_the_longest_memory_is_the_unit_whose_forget_gate_is_most_open():
    model = random_model(scale=1)
    cell, keeps = model.network.recurrent[0], torch.full([10], 0.5)
    keeps[6] = 0.95
    cell.weight_hh.zero_(), cell.weight_ih[10:20].zero_(), cell.bias_hh.zero_()
    cell.bias_ih[10:20] = keeps.logit()
    (found,) = (each for each in units.find_units(model) if each.pattern == "memory")
    assert found.unit == 6
    assert found.half_life == pytest.approx(math.log(0.5) / math.log(0.95), abs=2)


@pytest.mark.parametrize(
    ("name", "pattern", "least"), [("tang-poems", "couplet", 0.85), ("shakespeare", "speaker", 0.65)]
)
def test_the_shipped_lstms_have_their_famous_units(name, pattern, least):
    (model,) = textgen.load(f"{name}/lstm")
    assert abs(next(each.r for each in units.find_units(model) if each.pattern == pattern)) > least


@pytest.mark.parametrize(
    ("pattern", "text", "numbers"),
    [
        ("line", "ab\nc，d", "120101"),
        ("brackets", "a(b[c]d)e(\nf", "011111100100"),
        ("quotes", 'a"b"c“d”e"f\ng', "0110011001100"),
        ("capitals", "aBc", "010"),
        ("couplet", "风，月。花", "01100"),
        ("speaker", "AB:\nSo:\n\nC:\n", "111000000110"),
    ],
)
def test_a_pattern_numbers_each_token(pattern, text, numbers):
    assert patterns_in(random_model(), list(text))[pattern].tolist() == list(map(int, numbers))


# The embedding


def test_neighbours_are_ranked_by_cosine():
    model = random_model(words=[f"w{n}" for n in range(40)], kind="whitespace")
    table = model.network.embedding.weight
    cosines, ranked = torch.cosine_similarity(table[4:], table[9]).sort(descending=True)
    near = embedding.neighbours(model, "w5", 6)
    assert [each.token for each in near] == [f"w{n}" for n in ranked[1:7]]
    assert [each.cosine for each in near] == pytest.approx(cosines[1:7].tolist(), abs=1e-5)
    with pytest.raises(TextgenError, match="'w99' is not one of"):
        embedding.neighbours(model, "w99")


@pytest.mark.parametrize(
    ("name", "token", "near"), [("ag-news", "monday", "tuesday wednesday"), ("tang-poems", "春", "秋 冬")]
)
def test_shipped_embeddings_know_their_calendars(name, token, near):
    found = embedding.neighbours(textgen.load(f"{name}/lstm")[0], token, 6)
    assert set(near.split()) <= {each.token.strip().lower() for each in found}


def test_the_map_keeps_clusters_together_and_its_labels_apart():
    model = random_model(words=[f"word{n}" for n in range(120)], kind="whitespace", embedding=30, scale=0.2)
    model.network.embedding.weight[4:] += 2 * torch.eye(30)[:8].repeat(15, 1)
    places = embedding.token_map(model)
    nearest = np.linalg.norm(places[:, None] - places, axis=-1).argsort(1)[:, :6]
    assert (nearest % 8 == nearest[:, :1] % 8).all()
    labels = np.array([(each.x, each.y) for each in inside_words.labels(model)])
    assert len(labels) > 100 and (abs(labels[:, None] - labels) < [50, 18]).all(-1).sum() == len(labels)


def test_the_manuals_program_runs(capsys):
    manual = (Path(__file__).parents[1] / "docs/inside.md").read_text("utf-8")
    exec(manual.split("```python")[1].split("```")[0], {})
    assert "['秋', '冬'" in capsys.readouterr().out


# The tab


class Pair(nn.Module):
    """A cell of one's own that shows nothing, with a part of its state that is not one number a unit."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.inner = nn.LSTMCell(input_size, hidden_size)

    def zero_state(self, batch):
        return *torch.zeros(2, batch, self.inner.hidden_size), torch.zeros(batch, 1)

    def forward(self, x, state):
        return *self.inner(x, state[:2]), state[2] + 1


@pytest.mark.parametrize(
    ("model", "strips"),
    [
        (lambda: random_model(MGU, layers=2), {"f", "n"}),
        (lambda: random_model(Pair), {"state2", "state2-"}),
        (lambda: random_model("rnn", words="a", hidden=1, embedding=1), {"Wh", "Uh"}),
        (
            lambda: random_model("gru", ["<i>", "a&b", "{x}"], "whitespace", documents=True, layers=8),
            set("rzn"),
        ),
    ],
)
def test_every_view_works_for_any_model_with_or_without_a_text(show, model, strips):
    models = [model()]
    for fields in ({}, {"text": "a <script> b", "change": "silence", "marks": [0, 2], "pattern": "marked"}):
        for view in VIEWS:
            assert "<script>" not in show(view, models, **fields).html
    assert set(show("step", models).data["vectors"]) == {"x", "h-", "h", *strips}


@pytest.mark.parametrize("name", shipped_sets())
def test_the_examples_are_whole_and_known_to_their_models(name):
    (model,) = textgen.load(f"{name}/lstm")
    for view in ("step", "find", "change", "memory"):
        read = inside.passage(model, EXAMPLES[name][view].replace("|", ""), inside_tab.MOST_TOKENS)
        assert not read.is_cut and UNK not in read.ids, view
    assert all(embedding.neighbours(model, word) for word in EXAMPLES[name]["words"].split())


def test_a_long_text_is_cut_and_says_so(show):
    small, wide, text = [random_model()], [random_model("rnn", hidden=2000, scale=1)], "abc?" * 500_000
    assert len(show("step", small, text=text).data["guesses"]) == 1 + 200
    assert len(show("step", wide, text=text).data["guesses"]) == 1 + 60
    assert all(each in show("remarks", small, text=text).html for each in ("First 200 tokens", "50 unknown"))


def test_what_cleaning_takes_out_is_remarked_on(show):
    assert "Cleaned" in show("remarks", "ag-news", text="Oil <b>fell</b>").html
    assert "Cleaned" not in show("remarks", "ag-news", text="Oil - fell").html


def test_a_unit_that_the_cell_lacks_is_named_and_can_be_typed_over(show):
    for typed in ("10", "-1", "²", "x"):
        view = show("sums", [random_model()], unit=typed)
        assert "Unit must be from 0 to 9" in view.html and "unit" in view.having("name")


def test_a_class_waits_once_and_the_cache_is_bounded(studio, monkeypatch):
    monkeypatch.setattr(inside_cache, "MOST_BYTES", 100_000)
    cache, model, made = inside_cache.cache_of(studio), random_model(), []

    async def ask(names):
        work = (
            cache.quick(model, name, lambda name=name: made.append(name) or bytes(30_000)) for name in names
        )
        assert await asyncio.gather(*work) == [bytes(30_000)] * len(names)

    for names in ("a" * 40, "bcd", "da"):
        asyncio.run(ask(names))
    assert made == list("abcda") and cache.size <= 100_000
