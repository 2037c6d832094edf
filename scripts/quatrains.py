"""Build the corpus `quatrains` from a checkout of github.com/chinese-poetry/chinese-poetry.

    pip install opencc
    python scripts/quatrains.py PATH/TO/chinese-poetry

The shipped models used commit 99ebbef7e1345c0985c44b9fd96a3f9e776f117b, which has 97,591 such poems.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

from textgen.data.named import download_folder
from textgen.inference.texts import QUATRAIN
from textgen.storage import write_atomically


def quatrains(source: Path, simplify: Callable[[str], str]) -> list[str]:
    """The distinct Tang and Song poems of four lines of five, or of seven, common characters."""
    files = [*source.glob("全唐诗/poet.tang.*.json"), *source.glob("全唐诗/poet.song.*.json")]
    poems = {
        simplify("".join(poem["paragraphs"])) for file in files for poem in json.loads(file.read_bytes())
    }
    kept = (poem for poem in poems if QUATRAIN.fullmatch(poem) and re.fullmatch("[\u4e00-\u9fff，。]+", poem))
    return sorted(kept, key=lambda poem: hashlib.sha256(poem.encode()).digest())


if __name__ == "__main__":
    import opencc

    if len(sys.argv) != 2 or not (found := quatrains(Path(sys.argv[1]), opencc.OpenCC("t2s").convert)):
        sys.exit(__doc__)
    write_atomically(path := download_folder("quatrains") / "quatrains.txt", "\n".join([*found, ""]).encode())
    print(f"Wrote {len(found):,} poems to {path}")
