"""The checkpoint file: whole, lasting, and safe to open when damaged."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import textgen
from tests.helpers import plain_log_probabilities, random_model
from textgen import TextgenError
from textgen.models.checkpoint import load_model
from textgen.models.state import parts_of
from textgen.training.folder import RunFolder
from textgen.training.job import resumed_race

MODEL = random_model("gru", tie=True)
WHOLE = MODEL.to_bytes()
HEADER = json.loads(json.loads(WHOLE[8 : 8 + int.from_bytes(WHOLE[:8], "little")])["__metadata__"]["textgen"])


def load(tmp_path, content):
    (path := tmp_path / "model.safetensors").write_bytes(content)
    return load_model(path)


def with_header(header, **tensors):
    return safetensors.torch.save(MODEL.network.state_dict() | tensors, {"textgen": json.dumps(header)})


def test_one_file_holds_the_whole_model(trained, tmp_path):
    for model in textgen.load(trained):
        again = load(tmp_path, model.to_bytes())
        assert (again.vocabulary.tokens, again.tokenizer, again.record) == (
            model.vocabulary.tokens,
            model.tokenizer,
            model.record,
        )
        assert all(map(torch.equal, again.network.parameters(), model.network.parameters()))
        assert set(model.record) == {"settings", "history", "results", "provenance"}


def test_a_stored_version_1_run_opens_and_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "version-1", run := tmp_path / "run")
    expected = json.loads((run / "expected.json").read_bytes())
    assert [score.loss for score in textgen.perplexity(run, expected["text"])] == pytest.approx(
        expected["losses"], abs=1e-5
    )
    assert textgen.train(textgen.Text(expected["text"]), run, resume=True, steps=12).results[0]["steps"] == 12
    assert textgen.train(textgen.Text(expected["text"]), run, resume=True, steps=14).results[0]["steps"] == 14


def test_a_stopped_version_1_run_of_documents_goes_on_from_its_very_weights(tmp_path):
    home = Path(__file__).parent / "stored" / "version-1-home"
    shutil.copytree(
        home / "runs" / json.loads((home / "expected.json").read_bytes())["stopped_pasted"], tmp_path / "run"
    )
    stored, seen = safetensors.torch.load((tmp_path / "run/resume/state.safetensors").read_bytes()), {}
    text = textgen.Text((tmp_path / "run/text.txt").read_text("utf-8"))
    race, _ = resumed_race(RunFolder(tmp_path / "run"), partial(textgen.load_corpus, text), {})
    for cell, learner in race.learners.items():
        seen |= {f"{cell}:{name}": tensor for name, tensor in learner.tensors().items() if "/" in name}
        assert torch.equal(torch.stack(parts_of(learner.state)), stored[f"{cell}:state"][0].float())
    assert seen.keys() == {name for name in stored if "/" in name and not name.endswith("/steps")}
    assert all(torch.equal(tensor, stored[name]) for name, tensor in seen.items())
    assert [result["steps"] for result in textgen.train(text, tmp_path / "run", resume=True).results] == [
        120,
        120,
    ]


def test_an_export_needs_no_onnx_runtime_and_a_wrong_one_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    textgen.export(model := random_model(), tmp_path / "right.onnx")
    model.network.output.register_forward_hook(lambda _, given, logits: logits * len(given[0]))
    with pytest.raises(TextgenError, match="would not give this model's numbers"):
        textgen.export(model, tmp_path / "wrong.onnx")
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["right.onnx"]


@pytest.mark.onnx
def test_an_exported_step_runs_in_onnx_runtime_as_the_plain_model_does(tmp_path):
    import onnx
    import onnxruntime

    for cell in ("rnn", "lstm", "gru"):
        model, ids = random_model(cell, scale=1.5, layers=2, tie=cell != "rnn"), [4, 9, 5, 5, 7]
        textgen.export(model, path := tmp_path / "step.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        assert (
            json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"]) == model.vocabulary.tokens
        )
        state = {each.name: np.zeros((1, 10), np.float32) for each in session.get_inputs()[1:]}
        for token, expected in zip(
            [2, *ids], plain_log_probabilities(model.network.state_dict(), cell, ids), strict=True
        ):
            logits, *after = session.run(None, {"ids": np.array([token]), **state})
            state = dict(zip(state, after, strict=True))
            torch.testing.assert_close(
                torch.from_numpy(logits[0]).log_softmax(0), expected, atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"), (WHOLE[:-10], "damaged"), (b"PK\x03\x04" * 99, "damaged"),
        (safetensors.torch.save({"w": torch.ones(2)}), "not a textgen checkpoint"),
        (with_header(HEADER | {"format": 3}), "newer textgen"),
        (with_header(HEADER, **{"output.bias": torch.full((10,), torch.nan)}), "damaged"),
        (with_header(HEADER, **{"output.bias": torch.empty(10**9, 0)}), "damaged"),
        (with_header(HEADER | {"shape": {"embedding": 4096, "hidden": 4096, "layers": 8}}), "damaged"),
    ],
    ids=range(8),
)  # fmt: skip
def test_a_foreign_or_broken_file_gets_a_clear_error(content, message, tmp_path):
    with pytest.raises(TextgenError, match=message):
        load(tmp_path, content)


def works_or_is_refused(tmp_path, content):
    try:
        model = load(tmp_path, content)
    except TextgenError as error:
        return "model.safetensors" in str(error)
    try:
        written = textgen.generate(model, "ab", length=3, plain=True)[0]
        return written.tokens == 3 and textgen.perplexity(model, "ab")[0].tokens > 0
    except TextgenError as error:  # a damaged weight may be a finite number, but a huge one
        return "overflow" in str(error)


@settings(max_examples=300)
@given(st.integers(0, len(WHOLE)), st.binary(max_size=4), st.integers(0, 4))
@example(1024, b"\x00\x00\x00\xe1", 4)
def test_damaged_bytes_never_crash_the_loader(tmp_path, place, new, removed):
    assert works_or_is_refused(tmp_path, WHOLE[:place] + new + WHOLE[place + removed :])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "hidden", "tie"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.sampled_from(list(HEADER)), JSON)
def test_a_damaged_header_never_crashes_the_loader(tmp_path, key, value):
    assert works_or_is_refused(tmp_path, with_header(HEADER | {key: value}))


def test_a_full_disk_leaves_the_old_file_and_a_clear_message(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    MODEL.save(path := tmp_path / "model.safetensors")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TextgenError, match="No space left"):
        random_model("rnn").save(path)
    assert list(tmp_path.iterdir()) == [path] and load_model(path).cell == "gru"
