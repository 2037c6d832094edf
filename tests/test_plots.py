"""`textgen.plot` and the live plot."""

import sys
from types import SimpleNamespace

import plotly.graph_objects as go
import pytest

import textgen
from tests.helpers import STORY
from textgen import plots

TINY = {"steps": 12, "hidden": 8, "embedding": 4, "cells": ["rnn", "gru"], "sample_length": 0}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots") / "<b>wide"
    settings = {"chars": {}, "wide": {"hidden": 16, "out": folder}, "words": {"tokens": "word"}}
    return {"folder": folder} | {
        name: textgen.train(textgen.Text(STORY), **TINY | more) for name, more in settings.items()
    }


def curve(model, name):
    return tuple(model.record["history"][name]["loss"])


def test_a_lone_run_shows_both_losses_in_its_cells_colours(runs):
    traces = {trace.name: trace for trace in textgen.plot(runs["chars"]).data if trace.showlegend is False}
    for model in runs["chars"].models:
        name = model.cell.upper()
        assert traces[name].y == curve(model, "valid")
        assert traces[f"{name}, training"].y == curve(model, "train")
        assert traces[name].line.color == plots.COLOURS[model.cell]


def test_runs_are_told_apart_by_dash_and_a_path_names_its_run(runs):
    figure = textgen.plot(runs["chars"].models[1], runs["folder"], x="seconds")
    assert [(trace.name, trace.line.dash) for trace in figure.data[:3]] == [
        ("run 1 · GRU", "solid"), ("&lt;b&gt;wide · RNN", "dash"), ("&lt;b&gt;wide · GRU", "dash"),
    ]  # fmt: skip
    assert figure.data[2].y == curve(runs["wide"].models[1], "valid")
    assert figure.data[2].x == tuple(runs["wide"].models[1].record["history"]["valid"]["seconds"])


def test_different_vocabularies_are_plotted_in_bits_per_character(runs):
    figure = textgen.plot(runs["chars"], runs["words"])
    assert "bits per character" in figure.layout.yaxis.title.text
    nats = curve(runs["chars"].models[0], "valid")
    assert figure.data[0].y == pytest.approx([1.442695 * loss for loss in nats], rel=0.01)
    assert figure.data[2].y[-1] < curve(runs["words"].models[0], "valid")[-1]  # a word is several characters


def test_an_older_character_model_is_also_given_in_bits(runs):
    [old] = textgen.load("shakespeare/gru")
    figure = textgen.plot(old, runs["words"])
    assert figure.data[0].y == pytest.approx([1.442695 * loss for loss in curve(old, "valid")])


def test_nothing_to_plot_or_a_wrong_axis_is_refused(runs):
    for arguments, options in (((), {}), ((runs["chars"],), {"x": "steps"})):
        with pytest.raises(textgen.TextgenError):
            textgen.plot(*arguments, **options)


def test_a_live_plot_needs_a_notebook_and_ends_on_the_whole_curves(monkeypatch):
    with pytest.raises(textgen.TextgenError, match="notebook"):
        plots.live()
    shown = []
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(clear_output=lambda wait: None))
    monkeypatch.setattr(go.Figure, "show", lambda figure: shown.append(figure))
    run = textgen.train(textgen.Text(STORY), watch=plots.live(every=1e6), **TINY)
    assert len(shown) == 2 and shown[-1].data[0].y == curve(run.models[0], "valid")
