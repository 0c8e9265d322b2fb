import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.programs import ROOT


@pytest.fixture
def spawn(tmp_path):
    """Starts Python in the test's folder, and kills whatever is left when the test ends."""

    def start(*arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, "-u", "-W", "error", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start
