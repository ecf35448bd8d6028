import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_triton_kernel_passes_in_the_interpreter():
    pytest.importorskip("triton")
    files = [path for path in Path(__file__).parent.glob("*/test_*.py") if "mark.triton" in path.read_text()]
    # Triton reads the variable when it is imported, so this needs a process of its own.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "triton", *files]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
