"""An evaluation run: choose the task, write metrics.json and say where it is."""

import json
import tempfile
from pathlib import Path
from typing import Any

from hydra.utils import get_method, instantiate
from omegaconf import DictConfig

from retrieval.common.files import write_whole
from retrieval.common.ranks import from_first, process_group, world
from retrieval.errors import InputError
from retrieval.evaluation.hashing import evaluate_code_file, evaluate_model

FORMAT_VERSION = 1


def evaluate(cfg: DictConfig) -> dict[str, Any]:
    """Run the task of configs/evaluate.yaml, write its files into `cfg.output` and return its metrics.

    Under torchrun every rank must call it. All get the metrics, and the first writes.
    """
    with process_group():
        return _evaluate(cfg)


def _evaluate(cfg: DictConfig) -> dict[str, Any]:
    task, output = get_method(cfg.task._target_), Path(str(cfg.output))
    if cfg.codes is not None and (cfg.trained is not None or task is not evaluate_model):
        raise InputError(
            "codes= scores a file on its own. Leave out trained= and task=, or leave out codes=."
        )
    if world().world_size > 1 and task is not evaluate_model:
        raise InputError("This task times its searches, so it takes one process. Run it without torchrun.")
    from_first(lambda: _check_writable(output))
    if cfg.codes is None:
        figures = task(cfg, None if cfg.task.get("captions") else instantiate(cfg.data))
    else:
        figures = evaluate_code_file(cfg, instantiate(cfg.data) if cfg.data.get("labels_only") else None)
    metrics = {"format_version": FORMAT_VERSION, **figures}
    if not world().rank:
        write_whole(output / "metrics.json", (json.dumps(metrics, indent=1) + "\n").encode())
        print(f"Results are in {output}")
    return metrics


def _check_writable(output: Path) -> None:
    """Fail before the work and not after it, and make no folder for a run that may yet be refused."""
    nearest = next(folder for folder in (output, *output.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write into {output} ({error.strerror}). Choose another output=.") from None
