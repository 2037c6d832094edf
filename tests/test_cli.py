import io
import json
import re
import signal
import subprocess
import sys
import time

import pytest

import textgen
from tests.helpers import PARAGRAPH, STORY
from textgen.cli import main

TEXTGEN = [sys.executable, "-m", "textgen"]


@pytest.fixture
def run(capsys):
    def call(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in arguments else out

    return call


def test_train_generate_and_score_print_json_alone(run, tmp_path):
    (text := tmp_path / "story.txt").write_text(STORY)
    trained = run(
        "train",
        text,
        "--out",
        tmp_path / "m",
        "--steps",
        4,
        "--hidden",
        "rnn=8,gru=12",
        "--cells",
        "gru,rnn",
        "--json",
    )
    keys = {
        "cell",
        "path",
        "steps",
        "tokens_seen",
        "seconds",
        "valid_loss",
        "valid_perplexity",
        "test_perplexity",
    }
    assert all(keys <= set(row) and row["test_perplexity"] is None for row in trained)
    assert [model.network.shape.hidden for row in trained for model in textgen.load(row["path"])] == [8, 12]
    texts = run(
        "generate", tmp_path / "m", "--prompt", "😀", "--length", 7, "--samples", 2, "--seed", 1, "--json"
    )
    assert [(len(row["text"]), row["tokens"]) for row in texts] == [(7, 7)] * 4 and texts[0]["text"] != texts[
        1
    ]["text"]
    [score] = run("perplexity", tmp_path / "m" / "gru", "--text", "The", "--json")
    assert set(score) == {"model", "tokens", "unknown", "loss", "perplexity", "bits_per_char"}


def test_corpus_shows_what_was_read(run, tmp_path):
    (text := tmp_path / "小镇.txt").write_bytes(PARAGRAPH.encode("gbk"))
    summary = run("corpus", text, "--json")
    assert (summary["preview"], summary["tokens"], summary["documents"]) == (PARAGRAPH, len(PARAGRAPH), 1)
    assert summary["vocabulary"] == len(set(PARAGRAPH)) + 4 and summary["encoding"] == "gb18030"
    assert summary["inputs"][1:] == summary["targets"][:-1] and summary["top"][0]["id"] == 4
    assert re.search(r"5-gram +valid +1\.\d", run("corpus", "python-docs", "--baselines"))


def test_beam_reads_a_prompt_file_and_writes_the_result_file(run, trained, tmp_path):
    (tmp_path / "in.txt").write_bytes("The cat\r\n\r\nThe owl saw\r\n".encode("utf-16"))
    run(
        "beam",
        trained / "lstm",
        "--prompts",
        tmp_path / "in.txt",
        "--width",
        2,
        "--out",
        tmp_path / "out.txt",
    )
    lines = (tmp_path / "out.txt").read_text().splitlines()
    assert (lines[0], lines[3], len(lines)) == ("0\tThe cat", "1\tThe owl saw", 6)
    assert all(re.fullmatch(r"-\d+\.\d{4}\t\w.* <eos>", line) for line in lines[1:3] + lines[4:])


def test_samples_written_together_are_those_of_their_seeds_alone(run, trained):
    texts = run("generate", trained / "lstm", "--samples", 70, "--seed", 5, "--until-end", "--json")
    alone = [textgen.generate(trained / "lstm", seed=seed, until_end=True)[0].text for seed in (5, 6, 74)]
    assert [texts[i]["text"] for i in (0, 1, 69)] == alone


def test_each_row_of_a_table_is_scored_and_its_column_is_named(trained, tmp_path, capsys):
    (table := tmp_path / "t.csv").write_text("id,story\n1,The cat saw a dog.\n2,Dog a saw the cat here.\n")
    assert main(["perplexity", str(trained / "gru"), "--file", str(table), "--each", "--json"]) == 0
    out, err = capsys.readouterr()
    first, second = json.loads(out)
    assert (first["row"], second["text"]) == (1, "Dog a saw the cat here.") and "“story”" in err
    assert first["loss"] == pytest.approx(
        textgen.perplexity(trained / "gru", first["text"])[0].loss, abs=1e-5
    )


def test_the_prompt_loop_echoes_each_prompt_as_typed(run, trained, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("The CAT\n猫 ran\n"))
    lines = run("generate", trained / "gru", "--interactive", "--length", 2, "--temperature", 0).splitlines()
    assert lines[0].startswith("The CAT ") and lines[1].startswith("猫 ran")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "nowhere"], "There is no model"),
        (["generate", __file__], "not a textgen checkpoint"),
        (["generate", "ag-news/gru", "--temperature", "-1"], "temperature must be"),
        (["generate", "\x1b]0;title\x07"], "\\x1b]0;title\\x07"),
        (["generate", "ag-news/gru", "--cell", "nowhere.py:Mine"], "a file that exists"),
        (["train", "python-docs", "--out", "nowhere", "--lr", "1"], "Is it rate"),
        (["beam", "ag-news", "--prompt", "a"], "ag-news/lstm"),
        (["perplexity", "ag-news/rnn", "--text", " "], "nothing to score"),
        (["perplexity", "ag-news/rnn", "--file", "missing.txt"], "Could not read"),
        (["train", "python-docs", "--out", f"{__file__}/below"], "Could not write"),
    ],
)
def test_bad_input_exits_2_with_one_line(run, arguments, message):
    error = run(*arguments, code=2)
    assert message in error and error.count("\n") == 1


def test_ctrl_c_saves_and_the_run_resumes(run, tmp_path):
    command = ["train", "python-docs", "--out", str(tmp_path), "--cells", "rnn", "--hidden", "16", "--json"]
    with subprocess.Popen(
        [*TEXTGEN, *command, "--seconds", "100"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        seen = b""
        while b"step" not in seen:
            seen += process.stderr.read(1) or b"step"
        process.send_signal(signal.SIGINT)
        [stopped] = json.loads(process.communicate(timeout=60)[0])
    assert run(*command, "--resume", "--steps", stopped["steps"] + 3)[0]["steps"] == stopped["steps"] + 3


def test_after_kill_9_every_file_loads_and_the_run_resumes(tmp_path):
    program = (
        "import sys, textgen, textgen.training.folder as folder\n"
        "folder.FIRST_SAVE = folder.BETWEEN_SAVES = folder.TRAINING_PER_SAVE = 0\n"
        "textgen.train('python-docs', sys.argv[1], steps=10**6, hidden=16, batch=2, resume=True, "
        "sample_length=0)"
    )
    steps = 0
    for delay in (0.05, 0.13, 0.31):
        state = tmp_path / "resume" / "state.safetensors"
        before = state.stat().st_mtime_ns if state.exists() else 0
        with subprocess.Popen([sys.executable, "-c", program, str(tmp_path)]) as process:
            while process.poll() is None and not (
                (tmp_path / "gru.safetensors").exists() and state.stat().st_mtime_ns > before
            ):
                time.sleep(0.01)
            time.sleep(delay)
            process.kill()
        reached = textgen.load(tmp_path)[0].record["results"]["steps"]
        assert reached >= max(1, steps)
        steps = reached
    assert (
        textgen.train("python-docs", tmp_path, resume=True, steps=steps + 200).results[0]["steps"]
        == steps + 200
    )
    assert not list(tmp_path.rglob("*.draft"))
