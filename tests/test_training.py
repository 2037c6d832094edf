"""The race: fairness, budgets, faults, resuming, and learning what can be learnt."""

import itertools
import math
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import textgen
from tests.helpers import PARAGRAPH, STORY, plain_losses
from textgen import Text, TextgenError
from textgen.data.batches import Windows
from textgen.data.vocabulary import BOS, PAD, UNK
from textgen.models import hardware
from textgen.settings import CELLS, RECIPES, Course, Learning, Shape, resolve
from textgen.training.plan import make_plan
from textgen.training.race import Race

SMALL = {"hidden": 16, "embedding": 8, "device": "cpu", "sample_length": 8}
CPU = torch.device("cpu")


def same_weights(first, second):
    pairs = zip(first.models, second.models, strict=True)
    return all(all(map(torch.equal, a.network.parameters(), b.network.parameters())) for a, b in pairs)


def stop_at(step):
    return lambda race, event: event.kind == "progress" and event.data["step"] >= step and race.stop.set()


def test_the_loss_on_a_markov_source_is_close_to_the_sources_own():
    random = np.random.default_rng(0)
    table = random.dirichlet(np.full(6, 0.4), size=(6, 6))

    def sample(length):
        ids, loss = [0, 0], 0.0
        for chance in random.random(length):
            row = table[ids[-2], ids[-1]]
            ids.append(min(5, int(row.cumsum().searchsorted(chance))))
            loss -= math.log(row[ids[-1]])
        return "".join("abcdef"[i] for i in ids[2:]), loss / length

    trained = textgen.train(Text(sample(120_000)[0]), steps=220, hidden=48, sample_length=0)
    fresh, entropy = sample(20_000)
    for score in textgen.perplexity(trained.models, fresh):
        assert 0.997 * entropy < score.loss < 1.03 * entropy


@pytest.mark.parametrize("budget", [{"seconds": 0.5}, {"steps": 7}, {"epochs": 1}])
def test_the_cells_see_the_same_tokens_under_each_kind_of_budget(budget):
    results = textgen.train(Text(STORY), **SMALL, **budget).results
    assert [result["cell"] for result in results] == list(CELLS)
    assert len({(result["steps"], result["tokens_seen"]) for result in results}) == 1
    if "seconds" not in budget:  # 32 steps cover the text, near enough
        assert results[0]["steps"] == budget.get("steps", pytest.approx(32, abs=5))


def test_cells_on_threads_of_their_own_learn_what_they_learn_in_turn(monkeypatch):
    def race(cores):
        threads = set()
        monkeypatch.setattr(hardware, "cores", lambda: cores)
        trained = textgen.train(
            Text(STORY),
            steps=12,
            dropout=0.2,
            watch=lambda *_: threads.update(threading.enumerate()),
            **SMALL,
        )
        return trained, sum(thread.name.startswith("cell") for thread in threads)

    (in_turn, none), (at_once, several) = race(1), race(2)
    assert same_weights(in_turn, at_once) and none == 0 and several > 1


@pytest.mark.parametrize("order", ["carried", "shuffled", "unshuffled"])
@pytest.mark.parametrize("size", [50, 2500])
def test_an_epoch_has_every_token_as_the_true_next_target(order, size):
    corpus = textgen.load_corpus(Text("".join(chr(0x4E00 + i) for i in range(size))), {"vocab_size": 0})
    windows = Windows(corpus, Course(batch=3, window=8, order=order), CPU)
    windows.hide = None
    follows = dict(zip([BOS, *corpus.train.tolist()], corpus.train.tolist(), strict=False))
    seen = set()
    for batch in itertools.islice(windows(), windows.steps_per_epoch):
        for before, target in zip(
            batch.inputs.flatten().tolist(), batch.targets.flatten().tolist(), strict=True
        ):
            assert target == PAD or before == BOS or follows[before] == target
            seen.add(target)
        assert batch.fresh.all() or order == "carried"
    assert seen - {PAD} == set(corpus.train.tolist())


def test_unknown_words_have_a_learnt_probability_even_with_a_whole_vocabulary():
    text = "\n".join(f"the number is n{i} today" for i in range(900))
    [model] = textgen.train(
        Text(text), tokens="whitespace", lines=True, cells="gru", steps=150, **SMALL
    ).models
    [score] = textgen.perplexity(model, "the number is unheard")
    assert score.ids[-1] == UNK and score.losses[-1] < 1.5
    assert score.losses[0] < 0.5  # and the start of a text is familiar


def test_the_reported_figures_are_the_stored_models_on_every_token(tmp_path):
    for name, text in {"valid": STORY[:3000], "test": STORY[3000:5000]}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    files = {name: tmp_path / f"{name}.txt" for name in ("valid", "test")}
    results = textgen.train(
        Text(STORY), tmp_path / "out", steps=20, dropout=0.5, half=True, **files, **SMALL
    ).results
    for name, file in files.items():
        scores = textgen.perplexity(tmp_path / "out", file=file)
        assert [r[f"{name}_loss"] for r in results] == pytest.approx([s.loss for s in scores], abs=1e-6)


def test_dropout_acts_in_training_only():
    plain, dropped = (textgen.train(Text(STORY), steps=5, cells="gru", dropout=p, **SMALL) for p in (0, 0.5))
    assert not same_weights(plain, dropped)
    assert len({textgen.perplexity(dropped.models, "The cat")[0].loss for _ in range(3)}) == 1


@pytest.mark.parametrize(
    "choices",
    [
        {"dropout": 0.2, "weight_drop": 0.2, "tokens": "word", "tie": True, "negatives": 8},
        {"lines": True, "batch": 64, "optimizer": "sgd"},
        {"schedule": "average", "steps": 34, "cells": "gru"},
        {
            "order": "shuffled",
            "optimizer": "adam",
            "schedule": "plateau",
            "rate": 0.3,
            "layers": 2,
            "epoch_reports": True,
        },
    ],
)
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(choices, tmp_path):
    settings = {"steps": 60, "batch": 16, "seed": 3, **SMALL, **choices}
    unbroken = textgen.train(Text(STORY), **settings)
    stopped = textgen.train(Text(STORY), tmp_path, watch=stop_at(25), **settings)
    assert 25 <= stopped.results[0]["steps"] < settings["steps"] and stopped.results[0]["valid_loss"] is None
    for model, result in zip(stopped.models, stopped.results, strict=True):
        assert min(model.record["history"]["valid"]["loss"]) == pytest.approx(
            result["valid_estimate"], abs=1e-3
        )
    resumed = textgen.train(Text(STORY), tmp_path, resume=True)
    assert same_weights(unbroken, resumed)

    def curves(trained):
        return [{n: c | {"seconds": 0} for n, c in m.record["history"].items()} for m in trained.models]

    assert curves(unbroken) == curves(resumed)


def test_another_seed_gives_other_weights():
    assert not same_weights(*(textgen.train(Text(STORY), steps=1, seed=seed, **SMALL) for seed in (3, 4)))


def test_resuming_refuses_other_text_or_settings_but_takes_a_longer_budget(tmp_path):
    textgen.train(Text(STORY), tmp_path, steps=3, **SMALL)
    with pytest.raises(TextgenError, match="not the text"):
        textgen.train(Text(STORY[500:]), tmp_path, resume=True)
    with pytest.raises(TextgenError, match="another hidden"):
        textgen.train(Text(STORY), tmp_path, resume=True, hidden=20)
    with pytest.raises(TextgenError, match="already holds models"):
        textgen.train(Text(STORY), tmp_path, steps=3)
    assert (
        textgen.train(
            Text(STORY), tmp_path, resume=True, steps=9, seed=0, layers=1, tokens="char", **SMALL
        ).results[0]["steps"]
        == 9
    )


def test_further_training_keeps_the_vocabulary_and_learns_the_new_text(trained):
    text, before = "The owl fed the owl, zebra.\n" * 30, textgen.load(trained)
    after = textgen.train(Text(text), start_from=trained, steps=40, rate=0.02).models
    for old, new in zip(before, after, strict=True):
        assert (new.vocabulary.tokens, new.tokenizer) == (old.vocabulary.tokens, old.tokenizer)
        assert textgen.perplexity(new, text)[0].loss < textgen.perplexity(old, text)[0].loss - 0.5


def test_a_diverging_cell_stops_alone_and_keeps_its_best_weights():
    events = []
    trained = textgen.train(
        Text(STORY), steps=60, rate={"rnn": 500}, watch=lambda _, e: events.append(e), **SMALL
    )
    rnn, lstm, gru = trained.results
    assert [event.cell for event in events if event.kind == "diverged"] == ["rnn"]
    assert rnn["diverged"] and rnn["steps"] < lstm["steps"] == gru["steps"] == 60
    assert gru["valid_loss"] < rnn["valid_loss"] < math.log(len(trained.models[0].vocabulary))


def test_weights_ruined_by_the_last_step_are_not_kept(tmp_path):
    textgen.train(Text(PARAGRAPH), tmp_path, steps=6, rate=1000, weight_decay=10, half=True, **SMALL)
    assert len(textgen.load(tmp_path)) == 3


def test_a_plateau_halves_the_rate_for_good_and_the_best_weights_are_kept(tmp_path):
    (tmp_path / "valid.txt").write_text(STORY[:2000][::-1])  # the more it learns, the worse this gets
    choices = {"schedule": "plateau", "rate": 0.02, "check_every": 10, "steps": 50, "cells": "lstm"}
    trained = textgen.train(Text(STORY), valid=tmp_path / "valid.txt", **choices, **SMALL)
    history = trained.models[0].record["history"]
    rates, losses = history["train"]["rate"], history["valid"]["loss"]
    assert rates == sorted(rates, reverse=True) and rates[-1] <= 0.02 / 8
    assert trained.results[0]["kept_step"] == history["valid"]["step"][losses.index(min(losses))] < 50


@pytest.mark.parametrize("text", ["ab", PARAGRAPH, "x" * 100])
def test_a_tiny_text_trains_with_no_held_out_figure(text):
    trained = textgen.train(Text(text), steps=3, batch=64, window=200)
    assert all(result["valid_loss"] is None and result["kept_step"] == 3 for result in trained.results)


def test_the_default_recipe_recites_a_paragraph():
    for text in textgen.generate(
        textgen.train(Text(PARAGRAPH), steps=150).models, temperature=0, length=len(PARAGRAPH)
    ):
        assert text.text == PARAGRAPH


def test_a_paragraph_goes_from_noise_to_recital_over_its_time_budget():
    [model] = textgen.train(Text(PARAGRAPH), seconds=3, cells="gru").models
    losses = model.record["history"]["train"]
    assert losses["loss"][1] == pytest.approx(losses["loss"][0], rel=0.1)
    assert max(losses["rate"][:3]) < max(losses["rate"]) / 5 and losses["loss"][-1] < losses["loss"][0] / 4


def test_one_paragraph_recites_a_gb2312_file(tmp_path):
    (tmp_path / "段落.txt").write_bytes(PARAGRAPH.encode("gb2312"))
    [model] = textgen.train(tmp_path / "段落.txt", recipe="one-paragraph").models
    assert model.record["history"]["samples"]["step"] == [1000, 2000, 3000, 4000, 5000]
    assert (
        textgen.generate(model, PARAGRAPH[:2], temperature=0, length=len(PARAGRAPH) - 2)[0].text
        == PARAGRAPH[2:]
    )


def test_sentences_keeps_a_checkpoint_and_a_test_figure_for_each_epoch(tmp_path):
    (test := tmp_path / "test.txt").write_text(STORY[:500])
    trained = textgen.train(Text(STORY), tmp_path / "out", recipe="sentences", epochs=2, test=test, **SMALL)
    ids = textgen.load_corpus(Text(STORY), {"recipe": "sentences"}, test=test).held_out["test"]
    for epoch in (1, 2):
        losses = [
            plain_losses(model, ids).mean() for model in textgen.load(tmp_path / "out" / f"epoch-{epoch}")
        ]
        reported = [model.record["history"]["epochs"]["test"][epoch - 1] for model in trained.models]
        assert reported == pytest.approx(losses, abs=1e-3)


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "fast"])
def test_a_recipe_keeps_its_sizes_under_a_time_budget(recipe):
    choices = resolve({"recipe": recipe, "seconds": 1})
    plan = make_plan(textgen.load_corpus(Text(STORY), choices), choices)
    assert set(plan.shapes.values()) == {Shape.pick(RECIPES[recipe])}
    assert set(plan.learning.values()) == {Learning.pick(RECIPES[recipe])}
    assert (plan.course.batch, plan.course.window) == (RECIPES[recipe]["batch"], RECIPES[recipe]["window"])


def test_the_loop_takes_any_batches_and_several_held_out_sets():
    corpus = textgen.load_corpus(Text(STORY))
    corpus.held_out["backwards"] = corpus.held_out["valid"][::-1].copy()
    plan = make_plan(corpus, resolve({"steps": 50, "cells": "rnn", "targets": "last", **SMALL}))
    race = Race(
        corpus, plan, batches=lambda first: itertools.islice(Windows(corpus, plan.course, CPU)(first), 5)
    )
    checks = {event.data["set"] for event in race.run() if event.kind == "check"}
    assert checks == {"valid", "backwards"} == set(race.exact["rnn"])
    assert race.result("rnn")["tokens_seen"] == 5 * plan.course.batch


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"hidden": 0}, "from 1 to 4,096"),
        ({"rate": "nan"}, "rate must be a number"),
        ({"steps": 1.5}, "whole number"),
        ({"hiden": 3}, "Is it hidden"),
        ({"cells": "cnn"}, "rnn, lstm, gru"),
        ({"cells": []}, "at least one"),
        ({"seconds": 0}, "budget is zero"),
        ({"rate": "rn=1"}, "rnn, lstm, gru"),
        ({"device": "tpu"}, "not available"),
        ({"hidden": 4096, "layers": 8}, "GB"),
    ],
)
def test_a_bad_setting_is_named(choices, message):
    with pytest.raises(TextgenError, match=message):
        textgen.train(Text(STORY), **choices)


def test_it_trains_in_fp32_on_a_processor_with_only_avx2():
    switches = {
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }
    program = (
        "import textgen\n"
        "for m in textgen.train('python-docs', tokens='word', steps=25).models:\n"
        "    loss = m.record['history']['valid']['loss']\n"
        "    print(m.record['provenance']['arithmetic'], loss[-1] < loss[0], textgen.generate(m)[0].tokens)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | switches, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["float32 True 100"] * 3, done.stderr


def test_a_gpu_that_fails_its_trial_step_is_passed_over_with_the_reason(monkeypatch):
    def unusable(module, name):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.nn.LSTM, "to", unusable)
    monkeypatch.setattr(hardware, "gpu_fault", hardware.gpu_fault.__wrapped__)
    notes = []
    textgen.train(Text(STORY), steps=1, hidden=8, watch=lambda race, _: notes.extend(race.plan.notes()))
    assert (
        str(notes[0]) == "The GPU failed a trial step (no kernel image is available). The run uses the CPU."
    )
    with pytest.raises(TextgenError, match="no kernel image.*Use the device cpu"):
        textgen.train(Text(STORY), steps=1, device="cuda")


def test_a_plan_for_a_gpu_has_the_whole_softmax_and_larger_batches(monkeypatch):
    corpus = textgen.load_corpus("python-source", {"tokens": "whitespace", "vocab_size": 3000})
    on_cpu = make_plan(corpus, resolve({"epochs": 1, "device": "cpu"}))
    monkeypatch.setattr(hardware, "choose_device", lambda _: torch.device("cuda"))
    on_gpu = make_plan(corpus, resolve({"epochs": 1}))
    assert on_gpu.learning["gru"].negatives == 0 < on_cpu.learning["gru"].negatives
    assert on_gpu.course.batch > 4 * on_cpu.course.batch


def test_a_race_that_does_not_wait_for_its_samples_trains_on_and_still_gets_them(monkeypatch):
    corpus, release = textgen.load_corpus(Text(STORY)), threading.Event()
    race = Race(corpus, make_plan(corpus, resolve({"steps": 20, "cells": "gru", **SMALL})))
    race.waits_for_samples, write, kinds = False, race._write, []
    race.learners["gru"].warm_up(next(race.batches(0)))
    monkeypatch.setattr(race, "_write", lambda network: release.wait(30) and write(network))
    for event in race.run():
        kinds.append(event.kind)
        if event.kind == "progress" and event.data["step"] == 20:
            assert "sample" not in kinds
            release.set()
    assert kinds[-3:] == ["sample", "trained", "result"]


@pytest.mark.gpu
def test_a_race_on_cuda_reports_what_the_cpu_scores(tmp_path):
    (valid := tmp_path / "valid.txt").write_text(STORY[:3000])
    trained = textgen.train(Text(STORY), valid=valid, steps=150, device="cuda", dropout=0.1)
    for result, score in zip(trained.results, textgen.perplexity(trained.models, file=valid), strict=True):
        assert result["valid_loss"] == pytest.approx(score.loss, abs=2e-3) and score.loss < 1
