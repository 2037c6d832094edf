"""The ten questions, their recordings, and the students' own experiments."""

import asyncio
import itertools
import json
import re
import shlex
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import textgen
from tests.helpers import STORY, plain_losses, random_model
from tests.studio import ended, hold, last, request
from textgen.cli import build_parser, main
from textgen.data.batches import Windows, sample_positions
from textgen.data.named import local_files
from textgen.data.splits import hold_out
from textgen.data.tokenizer import END, Tokenizer, lines_as_documents
from textgen.inference.scoring import text_losses
from textgen.inference.texts import form_and_rhyme
from textgen.lab import QUESTIONS, q01_tokens, q03_shuffling, q05_lower, q06_memory, q09_devices, writing
from textgen.lab.examples import example
from textgen.lab.question import Asked
from textgen.lab.recording import record, scaled, stored
from textgen.messages import TextgenError
from textgen.service.lab import Lab
from textgen.settings import Course, Sampling, resolve
from textgen.ui import lab_runs, pictures, runs_table
from textgen.ui.lab_tab import LabTab
from textgen.ui.wiring import Form
from textgen.ui.words import Words

load = cache(textgen.load)
EXPERIMENTS = {each.name: (q, each) for q in QUESTIONS.values() for each in q.experiments}
LIVE = [part for question in QUESTIONS.values() for part in question.parts.values() if part.reads]
TINY = 0.01


def evidence(number, key=None, text=None, models="ag-news", **more):
    parts = QUESTIONS[number].parts
    part = parts[key or next(iter(parts))]
    text = example(part.reads, models) if text is None else text
    return part.evidence(Asked(text, load(models) if isinstance(models, str) else models, load=load, **more))


def table(found):
    return [[" ".join(str(cell).split()) for cell in row] for row in found.rows]


def figures(row):
    return [float(cell.replace(",", "").removesuffix("%")) for cell in row[1:]]


@pytest.fixture
def short_scoring(monkeypatch):
    """A run of a few steps would spend most of its time on the held-out text."""
    monkeypatch.setattr("textgen.training.race.text_losses", lambda net, ids, _: text_losses(net, ids[:300]))
    monkeypatch.setattr(
        "textgen.training.race.sample_positions", lambda *asked: sample_positions(*asked)[:16, :2]
    )


@pytest.mark.parametrize("number", QUESTIONS)
def test_the_command_prints_each_questions_tables(number, capsys, monkeypatch):
    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    monkeypatch.setattr("textgen.cli.lab.load", load)
    assert main(["lab", str(number)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for key in QUESTIONS[number].parts:
        assert all(cell in printed for row in table(evidence(number, key)) for cell in row)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_short_run_has_the_recordings_settings_and_numbers(name, monkeypatch, short_scoring):
    (question, experiment), recorded = EXPERIMENTS[name], stored(EXPERIMENTS[name][1])
    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    if name == "1":
        monkeypatch.setattr(
            q01_tokens, "load_corpus", lambda _, how: textgen.load_corpus(textgen.Text(STORY), how)
        )
    short = record(experiment, scale=TINY)
    varying = dict.fromkeys(("lines", "min_document", "samples"))
    assert [race["settings"] | varying for race in short.races] == [
        scaled(race["settings"], TINY) | varying for race in recorded.races
    ]
    assert len(recorded.seeds) == experiment.seeds and short.live and not recorded.live
    assert all(numbers.keys() == short.seeds[0].keys() for numbers in recorded.seeds)
    shown = [
        evidence(question.number, key, recording=lambda each: short if each is experiment else stored(each))
        for key, part in question.parts.items()
        if not part.reads or name == "1"
    ]
    assert any(short in each.recordings for each in shown)


def test_a_recording_is_what_the_code_gives_today(data, monkeypatch):
    batches = Windows.__call__  # only the start is compared, as rounding takes two runs apart later
    monkeypatch.setattr(Windows, "__call__", lambda *arguments: itertools.islice(batches(*arguments), 300))
    again = record(replace(q05_lower.EXPERIMENT, seeds=1))
    recorded = stored(q05_lower.EXPERIMENT).seeds[0]
    assert again["held-out"].middle[:8] == pytest.approx(recorded["held-out"][:8], abs=0.05)


def test_the_unknown_rate_on_verse_is_that_of_the_corpus(data):
    recording = stored(q01_tokens.EXPERIMENT)
    for kind in ("char", "word"):
        rate = textgen.load_corpus("tang-poems", {"tokens": kind}).summary()["unknown_rate"]["valid"]
        assert recording[f"tang-poems {kind} unknown"].middle == [pytest.approx(rate, abs=1e-5)]


def test_question_one_has_four_tokenisers_and_whitespace_fails_on_chinese():
    found = evidence(1, text="今天下雨了。", models="tang-poems")
    char, subword, word, whitespace = (row for _, row in found.picture.rows)
    assert char == word == [(character, True) for character in "今天下雨了。"]
    assert "␣market" in dict(evidence(1).picture.rows[1][1])
    assert "".join(shown for shown, _ in subword).replace("…", "") == "今天下雨了。"
    assert whitespace == [("今天下雨了。", True)]
    assert table(found)[-1] == ["Verse: unknown", "0.2%", "0.0%", "0.2%", "95.6%"]
    assert evidence(1, text="山😀", models="tang-poems").picture.rows[0][1] == [("山", True), ("😀", False)]


@pytest.mark.parametrize(
    ("text", "name"), [("Shares rose on Monday.", "ag-news"), ("山中夜雨", "tang-poems")]
)
def test_ids_mean_nothing_apart_from_their_rows(text, name):
    trained, moved, left = map(figures, table(evidence(2, "renumbering", text, name)))
    assert trained == pytest.approx([s.perplexity for s in textgen.perplexity(load(name), text)], rel=0.01)
    assert moved == pytest.approx(trained, rel=0.01) and min(left) > 5 * max(trained)


def test_a_weekdays_neighbours_are_weekdays():
    rows = {token.lower(): near.lower() for token, _, near in table(evidence(2, "neighbours"))}
    assert all(each.endswith("day") for each in rows["tuesday"].split(" · "))


def test_the_unshuffled_arm_reads_all_the_prose_and_then_all_the_code(monkeypatch):
    texts = {"python-docs": textgen.Text("ab\n" * 1000), "python-source": textgen.Text("xy\n" * 1000)}

    def read(names, *more, **options):
        places = [texts[name] for name in ([names] if isinstance(names, str) else names)]
        return textgen.load_corpus(places, *more, **options)

    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    monkeypatch.setattr(q03_shuffling, "load_corpus", read)
    corpus = q03_shuffling.two_sources(1200)
    batches = Windows(corpus, Course(batch=4, window=10, order="unshuffled"), torch.device("cpu"))()
    is_code = [bool((next(batches).targets == corpus.vocabulary.encode(["x"])[0]).any()) for _ in range(59)]
    assert not any(is_code[:29]) and all(is_code[31:])


def test_the_grid_is_what_torchs_own_layers_give_for_the_texts_that_generate_writes():
    models = [random_model(cell) for cell in ("rnn", "gru")]
    texts = [textgen.generate(m, length=150, temperature=0.8, seed=n)[0].ids for n, m in enumerate(models)]
    texts.append(models[0].vocabulary.encode(list("abcabc")))
    expected = [[np.exp(plain_losses(model, ids).mean()) for ids in texts] for model in models]
    assert np.allclose(evidence(7, text="abcabc", models=models).picture.numbers, expected, rtol=1e-3)


def test_texts_that_are_written_together_are_those_written_alone():
    model, all_settings = (
        random_model(),
        [Sampling(t, length=70, seed=n) for n, t in enumerate((0, 0.8, 1.5))],
    )
    together = writing.write(Asked(models=[model]), model, all_settings)
    alone = [textgen.generate(model, **vars(each))[0].ids for each in all_settings]
    assert [ids.tolist() for ids in together] == alone


def test_the_spread_of_openings_counts_every_unit_and_is_not_a_mean():
    model = random_model("gru", scale=0)
    model.network.recurrent[0].bias_hh[10:20] = torch.tensor(
        [-9.0] * 7 + [9.0] * 3
    )  # the update gate's block
    update, reset = table(evidence(8, "gates", "abc", [model]))
    assert (update, reset) == (["GRU update", "70%", "0%", "30%"], ["GRU reset", "0%", "100%", "0%"])


class Gated(torch.nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.both, self.keep = torch.nn.Linear(inputs + hidden, 2 * hidden), torch.nn.Identity()

    def forward(self, x, h):
        keep, new = self.both(torch.cat([x, h], -1)).chunk(2, -1)
        return torch.lerp(new.tanh(), h, self.keep(keep.sigmoid()))


@pytest.mark.parametrize("tokens", ["char", "word", "whitespace", "subword"])
def test_every_live_part_works_with_any_tokeniser_and_a_cell_of_ones_own(tokens):
    sizes = {"hidden": 8, "embedding": 8, "steps": 2, "sample_length": 0, "lines": tokens == "word"}
    models = textgen.train(textgen.Text(STORY), cells=["rnn", Gated], tokens=tokens, **sizes).models
    for part in LIVE:
        found = part.evidence(Asked(STORY[:200], models, load=load))
        assert found.rows and set(found.models) <= set(models)
        assert "LSTM" not in " ".join(map(str, found.caption))
        assert "<table" in pictures.evidence(found, part.method, Words("zh"))


@settings(max_examples=15)
@given(st.text("ab <>&\n山😀", min_size=1, max_size=40))
def test_any_text_gives_evidence_or_a_clear_refusal_and_stays_text(text):
    models = [random_model(cell, "ab <>&") for cell in ("lstm", "gru")]
    for part in LIVE:
        try:
            found = part.evidence(Asked(text, models, load=load))
        except TextgenError:
            continue
        assert not re.search("<[<> &]|<[ab][ab<]", pictures.evidence(found, part.method, Words("en")))


@pytest.mark.parametrize(
    ("number", "models", "message"),
    [
        (7, [random_model("gru")], "two or more"),
        (8, [random_model("rnn")], "no gates"),
        (4, [random_model("rnn"), random_model("gru", "abc")], "different vocabularies"),
        (2, [random_model("gru", "xyz")], "none of this text's tokens"),
    ],
)
def test_models_that_cannot_answer_a_question_say_why(number, models, message):
    with pytest.raises(TextgenError, match=message):
        evidence(number, text="abc", models=models)


def test_there_is_a_gap_at_which_only_the_gated_cells_recall():
    rnn, lstm, gru = (stored(q06_memory.RIDDLES)[f"{cell} recall"] for cell in ("rnn", "lstm", "gru"))
    assert rnn.low[0] > 0.95
    assert any(a < 0.5 and min(b, c) > 0.95 for a, b, c in zip(rnn.high, lstm.low, gru.low, strict=True))


def test_a_riddle_shows_its_answer_only_at_the_start():
    inputs, targets, _ = q06_memory.riddle(7, 200, torch.Generator().manual_seed(0))
    assert inputs.shape == (9, 200) and torch.equal(inputs[0], targets[0])
    assert len(targets.unique()) == 8 and not torch.isin(inputs[1:], targets).any()


def test_the_figure_for_real_poems_is_that_of_the_held_out_quatrains(data):
    text = lines_as_documents(local_files("quatrains")["train"].read_text("utf-8"))
    held_out = hold_out(text, Tokenizer(documents=True))[1].split(END)[:-1]
    assert form_and_rhyme(held_out) == pytest.approx(q06_memory.REAL_POEMS, abs=0.0005)


def test_the_recorded_rhyme_is_that_of_the_shipped_weights():
    again, recorded = record(q06_memory.RHYME, scale=0.1), stored(q06_memory.RHYME)
    for name in recorded.seeds[0]:  # three standard errors of a hundred poems
        assert again[name].middle == pytest.approx(recorded[name].middle, abs=0.15)


@pytest.mark.parametrize(
    ("gru", "verdict"),
    [
        ([1.4, 1.45, 1.49], "the GRU is ahead by 0.100"),
        ([1.4, 1.45, 1.51], "it is a tie"),
        ([1.7] * 3, "the LSTM is"),
    ],
)
def test_a_caption_follows_the_numbers_and_overlapping_ranges_are_a_tie(gru, verdict):
    recorded = stored(*QUESTIONS[8].experiments)
    seeds = [
        numbers | {"lstm 128 loss": [a], "gru 128 loss": [b]}
        for numbers, a, b in zip(recorded.seeds, [1.5, 1.55, 1.6], gru, strict=True)
    ]
    caption = evidence(8, "races", recording=lambda _: replace(recorded, seeds=seeds)).caption[0]
    assert str(caption).startswith(f"At equal width {verdict}")


def test_the_recorded_multiply_adds_are_those_of_the_graph_that_is_timed():
    from textgen.fast.graph import step_graph

    for cell in ("rnn", "lstm", "gru"):
        network = random_model(cell, map(str, range(65)), embedding=32, hidden=64).network  # as Shakespeare's
        graph = step_graph(network)[0].graph
        sizes = {each.name: np.prod(each.dims) for each in graph.initializer}
        work = sum(sizes[node.input[1]] for node in graph.node if node.op_type == "Gemm")
        assert stored(q09_devices.MEASURING)[f"{cell} work"].middle[0] == work / 1000


def test_one_interruption_does_not_spoil_a_timing(monkeypatch):
    clock, pauses = [0.0], iter([5.0])

    def step(ids, state):
        clock[0] += next(pauses, 12e-6)
        return None, state

    monkeypatch.setattr(q09_devices, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert q09_devices.microseconds_per_token(random_model().network, step, 0.01) == pytest.approx(12)


def test_each_improvement_shows_the_command_that_reproduces_it():
    found = evidence(10)
    for command, race in zip(found.settings(), found.recordings[0].races, strict=True):
        options = vars(build_parser().parse_args(shlex.split(command)[1:]))
        assert options["corpus"] == [race["corpus"]]
        assert resolve({name: options[name] for name in race["settings"]}) == resolve(race["settings"])


def test_a_cells_name_stays_text_in_a_chart():
    chart = evidence(4, text="abc", models=[random_model()]).picture
    chart.series[0].name = chart.series[0].labels[0] = "<b>"
    assert "<" not in json.dumps([(t["name"], t["text"]) for t in pictures.chart(chart, Words("en"))["data"]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["11"], "no question"),
        (["2", "--text", " "], "1 to 1,000 characters"),
        (["5", "--text", "oil"], "20 tokens or more"),
        (["3", "--text", "oil"], "takes no text"),
        (["7", "--record"], "no recording"),
        (["9-speed"], "no recording '9-speed'"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr("textgen.cli.lab.load", load)
    assert main(["lab", *arguments]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(("text", "row"), [("Oil prices in 中国 fell on Monday.", "oil"), ("山中夜雨", "山")])
def test_the_command_takes_the_verse_models_only_for_a_text_that_is_mostly_chinese(
    text, row, capsys, monkeypatch
):
    monkeypatch.setattr("textgen.cli.lab.load", load)
    assert main(["lab", "2", "--text", text]) == 0
    assert re.search(f"^{row} +\\d", capsys.readouterr().out, re.M | re.I)


def test_classmates_share_an_experiment_unless_their_seeds_differ_and_each_can_stop_their_own(studio):
    lab, homework, held = Lab(studio), QUESTIONS[3].homework, hold(studio)
    ann, bo, cy = (
        lab.start(owner, homework, seed, str) for owner, seed in (("ann", 0), ("bo", 0), ("cy", 1))
    )
    assert [studio.view("bo", run).sharing for run in bo] == [2, 2] and studio.view("cy", cy[0]).sharing == 1
    assert [studio.view("ann", run).row.name for run in ann] == ["In order", "Shuffled"]
    studio.stop_run("ann", ann[0])
    assert not ended(studio, "ann", ann[0]).cells and studio.view("bo", bo[0]).row.active
    assert not held.stop.is_set()


def test_a_budget_that_a_run_did_not_use_shows_as_a_dash(studio):
    budgets = ({"steps": 3}, {"steps": None, "epochs": 0.01})
    rows = [ended(studio, "ann", studio.start_run("ann", request(**each))).row for each in budgets]
    assert list(runs_table.differences(rows, Words("en"))["steps"].values()) == ["3", "—"]


def test_runs_of_one_name_are_numbered_alike_in_the_chooser_and_the_evidence(studio, tmp_path):
    old, new = (ended(studio, "ann", studio.start_run("ann", request(seed=n), "Twin")).row.id for n in (1, 2))
    for attached in ([new], [old, new]):
        form = Form("ann", {"runs.6": attached}, tmp_path)
        html = asyncio.run(LabTab(studio, Words("en")).runs(QUESTIONS[6], form))["html"]
        assert re.search(f'value="{new}"><span class="label">(.*?)<', html)[1] == "Twin (2)"
        assert re.search(r"<b>Twin \(2\)</b>[^<]*Seed: (\d)", html)[1] == "2"


@pytest.mark.parametrize("number", [3, 5, 6, 8, 9, 10])
def test_each_training_question_has_an_experiment_that_a_visitor_may_run(
    number, studio, monkeypatch, short_scoring
):
    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    lab, homework = Lab(studio), QUESTIONS[number].homework
    short = [replace(run, choices={**run.choices, "steps": 3, "sample_length": 0}) for run in homework.runs()]
    runs = [
        ended(studio, "ann", run) for run in lab.start("ann", replace(homework, runs=lambda: short), 7, str)
    ]
    assert {run.row.phase for run in runs} == {"finished"}
    times = {run.row.id: asyncio.run(lab.step_times("ann", run.row.id)) for run in runs}
    names = {run.row.id: run.row.name for run in runs}
    html = lab_runs.evidence(runs, names, homework, times, Words("en"))
    for run in runs:
        assert "--seed 7" in run.command and run.command in html
        for each in run.cells.values():
            assert textgen.messages.number(each.result["valid_perplexity"]) in html
    stopped = [replace(run, row=replace(run.row, phase="stopped")) for run in runs]
    unfinished = lab_runs.evidence(stopped, names, homework, times, Words("en"))
    assert "do not compare" in unfinished and '"best"' not in unfinished
    if number == 10:
        before, after = (run.cells["rnn"].result["valid_perplexity"] for run in runs)
        assert f"{after / before - 1:+.1%}" in html and "the last position / every position" in html
    if number == 5:
        part, name = QUESTIONS[4].parts["texts"], runs[0].row.id
        text = asyncio.run(lab.example("ann", part, name))
        assert (
            text[:30] in short[0].text
            and last(lab.evidence("ann", part, name, text)).models[0].name == f"{name}/lstm"
        )
        with pytest.raises(TextgenError, match="no model"):
            last(lab.evidence("bo", part, name, text))
