"""`python -m benchmarks [NAME ...]`. Each benchmark gets a fresh process."""

import argparse
import importlib
import os
import subprocess
import sys

GROUPS = {
    "training": ["t1", "t2", "t3", "t4", "t5", "t6_5", "t6_30", "t6_120"],
    "paths": ["paths"],
    "using": ["t7", "t8", "reading", "features"],
    "serving": ["t9", "t10", "t11", "load", "soak"],
}
MODULES = {name: module for module, names in GROUPS.items() for name in names}
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("names", nargs="*", type=str.lower, help=f"default: all of {' '.join(MODULES)}")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--avx2", action="store_true", help="as on a processor with AVX2 alone")
parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
if unknown := set(options.names) - set(MODULES):
    parser.error(f"no such benchmark: {' '.join(unknown)}")

failed = False
for name in options.names or MODULES:
    if options.here:
        getattr(importlib.import_module(f"benchmarks.{MODULES[name]}"), name)(options.seeds)
    else:
        command = [sys.executable, "-m", "benchmarks", name, "--here", "--seeds", str(options.seeds)]
        failed |= (
            subprocess.run(
                command, env=os.environ | (AVX2 if options.avx2 or name == "t3" else {})
            ).returncode
            != 0
        )
sys.exit(failed)
