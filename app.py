"""Start the web page. This is the file that a Hugging Face Space runs."""

import sys

from textgen.cli import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
