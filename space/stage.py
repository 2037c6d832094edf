"""Stage a folder for a Hugging Face Space, and print the command that uploads it. Run it as `make space`."""

import argparse
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What each kind of hardware offers: its Python, and its torch if that is not the one we pin.
HARDWARE = {"zerogpu": ("3.12.12", "2.11.0"), "cpu": ((ROOT / ".python-version").read_text().strip(), None)}
README = """\
---
title: textgen
emoji: 🔁
short_description: Watch RNN, LSTM and GRU language models learn
sdk: gradio
sdk_version: {gradio}
python_version: "{python}"
app_file: app.py
---

Race RNN, LSTM and GRU language models on a live plot, let them continue one prompt side by side, and
see which tokens surprise them.
"""


def stage(hardware: str, folder: Path) -> None:
    python, torch = HARDWARE[hardware]
    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    pins = dict(line.partition(";")[0].split("==") for line in lines)
    gradio = pins.pop("gradio")  # the Space adds Gradio and `spaces` itself
    pins["torch"] = torch or pins["torch"]

    shutil.rmtree(folder, ignore_errors=True)
    for name in ("textgen", "checkpoints"):
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*", "resume")
        )
    shutil.copy(ROOT / "app.py", folder)
    (folder / "README.md").write_text(README.format(gradio=gradio, python=python), "utf-8")
    (folder / "requirements.txt").write_text(
        "".join(f"{name}=={pin}\n" for name, pin in pins.items()), "utf-8"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardware", choices=HARDWARE)
    chosen = parser.parse_args().hardware
    stage(chosen, ROOT / "build" / "space")
    print(f"Staged build/space for {chosen} hardware. Upload it with:\n")
    print("  hf upload OWNER/SPACE build/space . --repo-type space")
