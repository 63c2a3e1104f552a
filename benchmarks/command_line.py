"""Whole commands, from the start of the process, once the kernels are in their cache."""

import shlex
import subprocess
import sys
import tempfile

from benchmarks import MODELS
from benchmarks.tools import timed

COMMANDS = (
    "--help",
    "guarantee --n 2000 --models 100",
    "select data/uscrime.csv --formula 'y ~ .'",
    "select data/uscrime.csv --formula 'y ~ .' --report OUT",
    "sample articles.py data/articles.csv",
    "sample articles.py data/articles.csv --report OUT",
    "compare articles.py data/articles.csv",
    "compare articles.py data/articles.csv --report OUT",
)


def commands():
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            words = [
                sys.executable,
                "-m",
                "bayesbag",
                *shlex.split(command.replace("OUT", f"{folder}/out.html")),
            ]
            seconds, _ = timed(
                lambda words=words: subprocess.run(
                    words, cwd=MODELS, check=True, capture_output=True
                ),
                2,
            )
            yield {"command": f"`{command}`", "s": seconds}
