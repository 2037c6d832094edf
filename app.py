"""Start the web page. This is the file that a Hugging Face Space runs."""

import importlib
import os
import sys

if __name__ == "__main__":
    if "SPACES_ZERO_GPU" in os.environ:
        importlib.import_module("spaces")  # it must come before torch

    from textgen.cli import main

    sys.exit(main(["app", *sys.argv[1:]]))
