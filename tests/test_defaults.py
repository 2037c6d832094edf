"""What a run does when the user says nothing: order, checks, time, and what it leaves on disk."""

import itertools
import json
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import textgen
from tests.helpers import STORY, plain_losses
from textgen import Text, TextgenError
from textgen.data.batches import Windows
from textgen.data.named import local_files
from textgen.data.vocabulary import BOS, EOS
from textgen.settings import Course, resolve
from textgen.training import folder, speed, timetable
from textgen.training.learner import Learner
from textgen.training.plan import make_plan
from textgen.training.race import Race
from textgen.training.records import view_of

SMALL = {"hidden": 16, "embedding": 8, "device": "cpu", "sample_length": 8}
SENTENCES = [
    "你 看见 山 了 吗 ?",
    "你 听见 雨 声 。 是 的 。",
    "他 看见 河 的 水 。",
    "我们 不 去 。 他们 也 不 去 。",
    "他 是 谁 ?",
]


def test_a_sorted_list_teaches_no_order_unless_it_is_running_text():
    pick = random.Random(0).choice
    names = "\n".join(sorted("".join(pick("abcdefgh") for _ in range(4)) for _ in range(3000)))

    def same_initials(**choices):
        trained = textgen.train(Text(names), lines=True, cells="gru", steps=200, hidden=32, **choices)
        written = textgen.generate(trained, length=2500, seed=0)[0].documents
        return np.mean([a[:1] == b[:1] for a, b in itertools.pairwise(written)])

    assert same_initials() < 0.22 and same_initials(running_text=True) > 0.45


@given(st.lists(st.integers(1, 12), min_size=2, max_size=30), st.integers(1, 4), st.integers(2, 9))
def test_every_epoch_has_each_document_whole_and_rows_open_on_documents(lengths, batch, window):
    letters = map(chr, itertools.count(0x4E00))
    corpus = textgen.load_corpus(
        Text("\n".join("".join(itertools.islice(letters, n)) for n in lengths)), {"lines": True}
    )
    ids = corpus.train.tolist()
    pairs = set(zip([EOS, *ids], ids, strict=False))
    windows = Windows(corpus, Course(batch=batch, window=window), torch.device("cpu"))
    batches = windows()
    for _ in range(3):
        epoch = list(itertools.islice(batches, windows.steps_per_epoch))
        inputs, targets = (torch.cat([b[i] for b in epoch]).flatten().tolist() for i in (0, 1))
        assert {(EOS if a == BOS else a, b) for a, b in zip(inputs, targets, strict=True)} == pairs
        assert epoch[0].fresh.all() and (max(lengths) >= window or (epoch[0].inputs[0] == BOS).all())


def recites(corpus, sentences, **choices):
    for model in textgen.train(
        corpus, recipe="sentences", epoch_reports=False, sample_length=0, **choices
    ).models:
        for words in map(str.split, sentences):
            prompt, rest = " ".join(words[:2]), " ".join(words[2:])
            assert textgen.beam(model, prompt)[0].text == rest + " <eos>"
            assert textgen.generate(model, prompt, temperature=0, until_end=True)[0].text == " " + rest


def test_every_document_is_a_familiar_start():
    recites(Text("\n".join(SENTENCES)), SENTENCES, epochs=80, hidden=32, embedding=32, rate=0.01)


def test_the_sentences_tutorial_recites_its_own_example(data):
    file = data / "samples/segmented-sentences.txt"
    recites(file, file.read_text("utf-8").splitlines(), epochs=60)


@pytest.mark.parametrize(
    ("name", "choices"),
    [("quatrains", {"vocab_size": 400}), ("names", {}), ("shakespeare", {}), ("text8", {"vocab_size": 400})],
)
def test_a_check_is_within_two_hundredths_of_the_exact_loss_on_its_tokens(data, name, choices):
    corpus = textgen.load_corpus(name, choices)
    corpus.held_out["valid"] = corpus.held_out["valid"][:8000]
    race = Race(
        corpus, make_plan(corpus, resolve({"steps": 120, "hidden": 48, "batch": 16, "sample_length": 0}))
    )
    list(race.run())
    for cell in race.learners:
        exact = plain_losses(race.model(cell), corpus.held_out["valid"])[race.positions["valid"]].mean()
        assert race.result(cell)["valid_estimate"] == pytest.approx(exact, abs=0.02)
    assert name == "text8" or set(corpus.held_out["valid"][race.positions["valid"][0, 1:] - 65]) <= {
        EOS, *corpus.vocabulary.encode(["\n"])
    }  # fmt: skip


@pytest.fixture
def clock(monkeypatch):
    """A clock that only steps, checks and samples move: 0.01 s each, unless the test says otherwise."""
    now = SimpleNamespace(wall=0.0, work=0.0, aside=0.0, check=0.01)
    monkeypatch.setattr(
        timetable, "time", SimpleNamespace(perf_counter=lambda: now.wall, process_time=lambda: now.work)
    )

    monkeypatch.setattr(speed, "_one_core", lambda *_: 3e10)

    def timed(owner, name, cost):
        def call(self, *args):
            now.wall, now.work = now.wall + cost(*args), now.work + cost(*args)
            now.aside += cost(*args) * (name != "learn")
            return real(self, *args)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, call)

    timed(Learner, "learn", lambda batches, _: 0.01 * len(batches))
    timed(Learner, "loss_on", lambda _: now.check)
    timed(Race, "_write", lambda _: now.check)
    return now


@pytest.mark.parametrize("check", [0.001, 0.03])
def test_a_budget_in_seconds_is_kept_and_checks_take_a_tenth_at_most(clock, check):
    clock.check = check
    [model] = textgen.train(Text(STORY), seconds=2, cells="gru", batch=2, **SMALL).models
    assert clock.wall == pytest.approx(2, abs=0.02 + 2 * check) and clock.aside <= 0.2
    assert model.record["results"]["steps"] >= 180 and len(model.record["history"]["valid"]["loss"]) >= 3


def test_a_sleeping_laptop_does_not_spend_the_budget(clock):
    def sleep(_, event):
        clock.wall += 60 * (event.kind == "progress" and event.data["step"] == 1)

    [result] = textgen.train(Text(STORY), seconds=4, cells="gru", batch=2, watch=sleep, **SMALL).results
    assert clock.wall > 60 and result["steps"] > 250


def test_the_machines_speed_is_measured_once_and_sizes_only_a_budget_in_seconds(monkeypatch, tmp_path):
    corpus, measured = textgen.load_corpus("python-docs"), []
    monkeypatch.setattr(speed, "_one_core", speed._one_core.__wrapped__)
    monkeypatch.setattr(speed, "_measure", lambda _: measured.append(1) or 3e10)

    def plans():
        return [
            make_plan(corpus, resolve({"device": "cpu", **budget}))
            for budget in ({"seconds": 9}, {"epochs": 2})
        ]

    quick, by_epochs = plans()
    assert plans() == [quick, by_epochs] and len(measured) == 1
    (file := tmp_path / "home/speed.json").write_text(
        json.dumps(dict.fromkeys(json.loads(file.read_text()), 3e9))
    )
    slow, again = plans()
    assert again == by_epochs and slow.course.batch < quick.course.batch
    assert slow.shapes["lstm"].hidden < quick.shapes["lstm"].hidden


@pytest.mark.parametrize(
    ("choices", "schedule"),
    [({"epochs": 3}, "decay"), ({"epochs": 9}, "average"), ({"epochs": 9, "optimizer": "adam"}, "decay")],
)
def test_only_a_run_of_many_epochs_ends_by_averaging(choices, schedule):
    plan = make_plan(textgen.load_corpus(Text(STORY)), resolve(choices))
    assert {each.schedule for each in plan.learning.values()} == {schedule}


def test_reading_a_small_text_of_words_again_and_again_does_not_make_the_model_worse(data):
    text = Text(local_files("ptb")["train"].read_text()[:80_000])
    choices = {"tokens": "whitespace", "cells": "lstm", "hidden": 64, "embedding": 48, "sample_length": 0}
    [result] = textgen.train(text, epochs=20, **choices).results
    assert result["kept_step"] > 0.65 * result["steps"]


def test_a_value_for_one_cell_leaves_the_others_the_recipes():
    choices = resolve({"recipe": "sentences", "rate": "lstm=100", "hidden": {"gru": 9}})
    plan = make_plan(textgen.load_corpus(Text(STORY), choices), choices)
    assert [(plan.learning[c].rate, plan.shapes[c].hidden) for c in ("lstm", "gru")] == [
        (100, 256),
        (0.001, 9),
    ]


@pytest.mark.parametrize("given", [{"hidden": 99}, {"hidden": "gru=9"}, {"layers": 2}, {"tokens": "char"}])
def test_a_size_that_further_training_cannot_have_is_refused(trained, given):
    with pytest.raises(TextgenError, match=f"keeps its sizes.*--{next(iter(given))}"):
        textgen.train(Text(STORY), start_from=trained, steps=1, **given)


def test_further_training_takes_its_own_sizes_and_says_when_a_recipes_give_way(trained):
    notes = []
    textgen.train(
        Text(STORY), start_from=trained, steps=1, hidden=24, recipe="sentences",
        watch=lambda race, _: notes.extend(map(str, race.plan.notes())),
    )  # fmt: skip
    assert "not the recipe's" in notes[-1]


@pytest.mark.parametrize(
    ("call", "near"),
    [
        (lambda model: textgen.generate(model, temp=1), "temperature"),
        (lambda model: textgen.stream(model, lenght=1), "length"),
        (lambda model: textgen.beam(model, widht=1), "width"),
        (lambda model: textgen.perplexity(model, "a", colum="x"), "column"),
        (lambda _: textgen.load_corpus(Text(STORY), {"token": "word"}), "tokens"),
    ],
)
def test_a_misspelt_setting_is_named_everywhere(trained, call, near):
    with pytest.raises(TextgenError, match=f"Is it {near}"):
        call(trained / "gru")


@pytest.mark.parametrize("text", [STORY, STORY[:500]])
def test_a_short_run_that_ends_in_ruin_has_diverged_and_says_which_weights_it_kept(text):
    trained = textgen.train(Text(text), steps=10, cells="rnn,gru", rate={"rnn": 30}, weight_decay=0, **SMALL)
    rnn, gru = trained.results
    assert (rnn["diverged"], gru["diverged"], gru["kept_step"]) == ("too high", None, 10)
    assert rnn["kept_step"] < 3 and "too high" in repr(trained) and len(repr(trained)) < 400


def test_overwriting_leaves_nothing_of_the_earlier_run_but_a_renamed_copy(tmp_path):
    earlier = textgen.train(Text(STORY), tmp_path, epochs=2, batch=500, epoch_checkpoints=True, **SMALL)
    earlier.models[0].save(tmp_path / "favourite.safetensors")
    with pytest.raises(TextgenError, match="empty"):
        textgen.train(Text(" "), tmp_path, overwrite=True)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 11
    textgen.train(Text("other text"), tmp_path, overwrite=True, cells="gru", steps=1)
    assert {path.stem for path in tmp_path.rglob("*.safetensors")} == {"gru", "state", "favourite"}


def test_two_runs_cannot_share_a_folder_and_a_refused_one_leaves_none(tmp_path):
    refusals = []

    def intrude(*_):
        with pytest.raises(TextgenError, match=r"in use by textgen train \(process \d+") as refusal:
            textgen.train(Text(STORY), tmp_path / "out", steps=1, overwrite=True)
        refusals.append(refusal)

    textgen.train(Text(STORY), tmp_path / "out", steps=1, watch=intrude, **SMALL)
    with pytest.raises(TextgenError):
        textgen.train(Text(STORY), tmp_path / "never", hidden=0)
    assert refusals and not (tmp_path / "never").exists()


@pytest.mark.parametrize("writes", range(4))
def test_a_kill_at_any_write_loses_no_epochs_checkpoint(tmp_path, monkeypatch, writes):
    def replace(*paths):
        if next(left) < 0:
            raise KeyboardInterrupt
        real(*paths)

    real, left = textgen.storage._replace, itertools.count(writes, -1)
    choices = {"epochs": 2, "batch": 500, "epoch_checkpoints": True, "cells": "rnn,gru", **SMALL}
    with monkeypatch.context() as killing, pytest.raises(KeyboardInterrupt):
        killing.setattr(textgen.storage, "_replace", replace)
        textgen.train(Text(STORY), tmp_path, **choices)
    textgen.train(Text(STORY), tmp_path, resume=True, **choices)
    assert len(list(tmp_path.glob("epoch-*/*.safetensors"))) == 4


def test_a_refused_rename_is_tried_again(tmp_path, monkeypatch):
    def replace(*paths):
        if refusals:
            raise refusals.pop()
        real(*paths)

    real, refusals = textgen.storage.os.replace, [PermissionError(13, "in use")] * 2
    monkeypatch.setattr(textgen.storage.os, "replace", replace)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    folder.write_atomically(tmp_path / "file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole" and not refusals


def test_scoring_against_the_clock_covers_one_stated_sample_and_no_test_text(tmp_path, monkeypatch):
    monkeypatch.setattr("textgen.fast.network.STRETCH", 500)
    (tmp_path / "test.txt").write_text(STORY[:999])
    corpus = textgen.load_corpus(Text(STORY), test=tmp_path / "test.txt")
    race = Race(corpus, make_plan(corpus, resolve({"steps": 5, **SMALL})))
    for event in (event for event in race.run(scoring_seconds=1e-9) if event.kind == "result"):
        result, ids = event.data, corpus.held_out["valid"]
        assert 0 < result["valid_tokens"] < result["valid_size"] == len(ids) and result["test_loss"] is None
        exact = plain_losses(race.model(event.cell), ids[: result["valid_tokens"]]).mean()
        assert race.finished and result["valid_loss"] == pytest.approx(exact, abs=1e-4)


JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["train", "step", "tokens", "seconds", "loss", "steps", "rate"]), inner
        )
    ),
)


@given(st.sampled_from(["history", "results", "settings"]), JUNK)
@example("history", {"other": {"loss": [1], "step": None, "tokens": [1], "seconds": [1]}})
def test_a_view_keeps_a_good_record_and_survives_any_other(trained, part, junk):
    [model] = textgen.load(trained / "gru")
    view = view_of(model)
    assert (view.history, view.result, view.settings) == tuple(
        map(model.record.get, ("history", "results", "settings"))
    )
    model.record[part] = junk
    view = view_of(model)
    assert view.result["steps"] + 1 and all(
        len(curve["step"]) == len(curve["tokens"]) for curve in view.history.values()
    )
