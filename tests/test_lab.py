"""The ten questions, their recordings, and live runs shared between browsers."""

import asyncio
import json
import re
from dataclasses import replace
from functools import cache

import pytest
import torch

import textgen
from textgen.cli import build_parser, main
from textgen.lab import QUESTIONS, q06_memory
from textgen.lab.recording import Recording, record, scaled, stored
from textgen.service.studio import Studio
from textgen.settings import resolve
from textgen.ui import pictures
from textgen.ui.words import Words

load = cache(textgen.load)
RECORDED = [number for number, question in QUESTIONS.items() if question.experiment]
TINY = 0.01


def table(number, value=None):
    rows = QUESTIONS[number].evidence(value, load).rows
    return [[" ".join(str(cell).split()) for cell in row] for row in rows]


@pytest.mark.parametrize("number", QUESTIONS)
def test_the_command_prints_each_questions_table(number, capsys, monkeypatch):
    monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    assert main(["lab", str(number)]) == 0
    printed = [re.split("  +", line.strip()) for line in capsys.readouterr().out.splitlines()]
    for value in QUESTIONS[number].options or [None]:
        assert all(row in printed for row in table(number, value))


@pytest.mark.parametrize("number", RECORDED)
def test_a_short_run_has_the_recordings_settings_and_numbers(number, request, monkeypatch):
    question, recorded = QUESTIONS[number], stored(number)
    if question.trains:
        monkeypatch.delenv("TEXTGEN_DATA", raising=False)
    else:
        request.getfixturevalue("data")
    short = record(question.experiment, seeds=1, scale=TINY)
    of_the_corpus = {"lines": None, "min_document": None}
    assert [race["settings"] | of_the_corpus for race in short.races] == [
        scaled(race["settings"], TINY) | of_the_corpus for race in recorded.races
    ]
    assert len(recorded.seeds) == (3 if question.trains else 1) and not recorded.live
    assert all(numbers.keys() == short.seeds[0].keys() for numbers in recorded.seeds)
    for value in question.options or [None]:
        evidence = question.evidence(value, load, short)
        assert ("live run" in " ".join(map(str, evidence.sources()))) == (value != "temperature")


def test_a_recording_is_what_the_code_gives_today(data):
    again = record(QUESTIONS[5].experiment, seeds=1)
    assert again["held-out"].middle[:8] == pytest.approx(stored(5).seeds[0]["held-out"][:8], abs=0.05)


def test_whitespace_fails_on_chinese():
    chips = QUESTIONS[1].evidence("今天下雨了。", load).picture.rows
    assert chips["whitespace"] == [("今天下雨了。", False)]
    assert chips["word"] == chips["char"] == [(character, True) for character in "今天下雨了。"]


@pytest.mark.parametrize("text", ["Shares rose on Monday.", "山中夜雨"])
def test_ids_mean_nothing_apart_from_their_rows(text):
    trained, moved, left = ([float(cell.replace(",", "")) for cell in row[1:]] for row in table(2, text))
    scores = textgen.perplexity(load("ag-news" if text.isascii() else "tang-poems"), text)
    assert trained == pytest.approx([score.perplexity for score in scores], rel=0.01)
    assert moved == pytest.approx(trained, rel=0.01) and min(left) > 5 * max(trained)


def test_there_is_a_gap_at_which_only_the_gated_cells_recall():
    rnn, lstm, gru = (stored(6)[f"{cell} recall"] for cell in ("rnn", "lstm", "gru"))
    assert rnn.low[0] > 0.95
    assert any(a < 0.5 and min(b, c) > 0.95 for a, b, c in zip(rnn.high, lstm.low, gru.low, strict=True))


def test_a_riddle_shows_its_answer_only_at_the_start():
    inputs, targets, _ = q06_memory.riddle(7, 200, torch.Generator().manual_seed(0))
    assert inputs.shape == (9, 200) and torch.equal(inputs[0], targets[0])
    assert len(targets.unique()) == 8 and not torch.isin(inputs[1:], targets).any()


@pytest.mark.parametrize(
    ("gru", "verdict"),
    [
        ([1.4, 1.45, 1.49], "the GRU is ahead by 0.100"),
        ([1.4, 1.45, 1.51], "it is a tie"),
        ([1.7] * 3, "the LSTM is"),
    ],
)
def test_a_caption_follows_the_numbers_and_overlapping_ranges_are_a_tie(gru, verdict):
    seeds = [
        numbers | {"lstm 128 loss": [a], "gru 128 loss": [b]}
        for numbers, a, b in zip(stored(8).seeds, [1.5, 1.55, 1.6], gru, strict=True)
    ]
    caption = QUESTIONS[8].evidence(None, load, replace(stored(8), seeds=seeds)).caption[0]
    assert str(caption).startswith(f"At equal width {verdict}")


def test_each_improvement_shows_the_command_that_reproduces_it():
    for value, race in zip(QUESTIONS[10].options, stored(10).races, strict=True):
        options = vars(build_parser().parse_args(QUESTIONS[10].evidence(value).command.split()[1:]))
        assert options["corpus"] == [race["corpus"]]
        assert resolve({name: options[name] for name in race["settings"]}) == resolve(race["settings"])


def test_typed_markup_stays_text_in_a_picture():
    drawn = json.dumps(pictures.grid(QUESTIONS[2].evidence("a < b", load).picture, Words("en")))
    assert "&lt;" in drawn and "<" not in drawn


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["11"], "no question"),
        (["2", "--text", " "], "1 to 1,000 characters"),
        (["4", "--text", "oil"], "5 tokens or more"),
        (["3", "--text", "oil"], "takes no text"),
        (["7", "--record"], "no recording"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys):
    assert main(["lab", *arguments]) == 2 and message in capsys.readouterr().err


def test_identical_requests_share_one_job_and_the_recording_stays(tmp_path, monkeypatch):
    monkeypatch.setattr("textgen.service.lab.SHORT", 0.05)
    studio, question = Studio(tmp_path), QUESTIONS[5]
    job = studio.lab.run_again("ann", question)
    assert studio.lab.run_again("bo", question) is job and job.done.wait(60)
    live, recorded = (asyncio.run(studio.lab.evidence(question, "overfitting", on)) for on in (True, False))
    assert isinstance(live.recording, Recording) and live.recording is job.recording
    assert recorded.recording is stored(5)
    stopped = studio.lab.run_again("bo", question)
    studio.queue.close(patience=30)
    assert stopped is not job and stopped.done.is_set() and not stopped.recording
