import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.training.researching import GUIDE, OWN


@pytest.fixture
def her_folder(tmp_path, monkeypatch):
    """With the guide's mine.py, and features of six classes that a model can learn."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[0] + OWN)
    rng, arrays = np.random.default_rng(0), {"classes": list("abcdef")}
    centres = rng.normal(size=(6, 24))
    for side, count in (("train", 300), ("query", 60)):
        arrays[f"{side}_labels"] = labels = rng.integers(6, size=count)
        arrays[f"{side}_features"] = centres[labels] + 0.7 * rng.normal(size=(count, 24))
    np.savez("features.npz", **arrays)
    yield
    sys.modules.pop("mine", None)
