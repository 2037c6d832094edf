"""The checkpoint file: whole, lasting, and safe to open when damaged."""

import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import textgen
from tests.helpers import random_model
from textgen import TextgenError
from textgen.models.checkpoint import load_model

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
    import shutil

    shutil.copytree(Path(__file__).parent / "stored" / "version-1", run := tmp_path / "run")
    expected = json.loads((run / "expected.json").read_bytes())
    assert [score.loss for score in textgen.perplexity(run, expected["text"])] == pytest.approx(
        expected["losses"], abs=1e-5
    )
    assert textgen.train(textgen.Text(expected["text"]), run, resume=True, steps=12).results[0]["steps"] == 12


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"), (WHOLE[:-10], "damaged"), (b"PK\x03\x04" * 99, "damaged"),
        (safetensors.torch.save({"w": torch.ones(2)}), "not a textgen checkpoint"),
        (with_header(HEADER | {"format": 2}), "newer textgen"),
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
    return (
        textgen.generate(model, "ab", length=3)[0].tokens == 3
        and textgen.perplexity(model, "ab")[0].tokens > 0
    )


@settings(max_examples=300)
@given(st.integers(0, len(WHOLE)), st.binary(max_size=4), st.integers(0, 4))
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
