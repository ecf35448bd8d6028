"""An evaluation run: choose the task, write metrics.json and say where it is."""

import copy
import json
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

from hydra.utils import get_method
from omegaconf import DictConfig

from retrieval.common.outputs import is_as_written, write_output
from retrieval.common.ranks import from_first, process_group, world
from retrieval.data.presets import configured_splits
from retrieval.errors import InputError
from retrieval.evaluation.tasks.hashing import evaluate_code_file, evaluate_model
from retrieval.models.stored import DESCRIPTION, locate_model
from retrieval.settings import packaged, require_known

FORMAT_VERSION = 1
EARLIER = "earlier"  # the folder for results that another evaluation has replaced


def evaluate(cfg: DictConfig) -> dict[str, Any]:
    """Run the task of configs/evaluate.yaml, write its files into `cfg.output` and return its metrics.

    Under torchrun every rank must call it. All get the metrics, and the first writes.
    """
    with process_group():
        return _evaluate(cfg)


def evaluate_each(cfg: DictConfig) -> None:
    """Given the folder of a sweep as `trained`, each of its runs, into a folder of the same name."""
    folder = locate_model(None if cfg.trained is None else str(cfg.trained))
    runs = (
        [] if (folder / DESCRIPTION).exists() else sorted(path.parent for path in folder.rglob(DESCRIPTION))
    )
    for run in runs:
        own = copy.deepcopy(cfg)
        own.trained, own.output = str(run), str(Path(str(cfg.output)) / run.relative_to(folder))
        evaluate(own)
    if not runs:
        evaluate(cfg)


def _evaluate(cfg: DictConfig) -> dict[str, Any]:
    require_known(cfg, [*packaged("evaluate"), "data", "task"])
    for known in map(
        packaged, ("task/hashing", "task/searches", "task/words", "task/boxes", "task/feedback")
    ):
        if known["_target_"] == cfg.task._target_:
            require_known(cfg.task, known, "task.")
    task, output = get_method(cfg.task._target_), Path(str(cfg.output))
    if cfg.codes is not None and (cfg.trained is not None or task is not evaluate_model):
        raise InputError(
            "codes= scores a file on its own. Leave out trained= and task=, or leave out codes=."
        )
    if cfg.codes is None and any(value is not None for value in cfg.code_file.values()):
        raise InputError("code_file says how to read the file of codes=. Add that, or leave out code_file.")
    if world().world_size > 1 and task is not evaluate_model:
        raise InputError("This task times its searches, so it takes one process. Run it without torchrun.")
    from_first(lambda: _check_writable(output))
    with tempfile.TemporaryDirectory() as scratch:  # A run that fails then leaves the last one's files whole.
        cfg = copy.deepcopy(cfg)
        cfg.output = scratch
        if cfg.codes is None:
            figures = task(cfg, None if cfg.task.get("captions") else configured_splits(cfg))
        else:
            figures = evaluate_code_file(cfg, configured_splits(cfg) if cfg.data.get("labels_only") else None)
        metrics = {"format_version": FORMAT_VERSION, **figures}
        if not world().rank:
            _publish(list(Path(scratch).iterdir()), (json.dumps(metrics, indent=1) + "\n").encode(), output)
    return metrics


def _publish(files: list[Path], metrics: bytes, output: Path) -> None:
    """Move a run's files into `output`, and put aside whatever they would replace, but for this run's own."""
    record = output / "metrics.json"
    replaced = list(filter(Path.exists, [*(output / file.name for file in files), record]))
    if not all(map(is_as_written, replaced)) or (record.exists() and record.read_bytes() != metrics):
        aside = next(folder for n in count(1) if not (folder := output / EARLIER / str(n)).exists())
        aside.mkdir(parents=True)
        for old in replaced:
            old.rename(aside / old.name)
        print(f"The results that were in {output} are now in {aside}")
    for file in files:
        write_output(output / file.name, file.read_bytes())
    write_output(record, metrics)
    print(f"Results are in {output}")


def _check_writable(output: Path) -> None:
    """Fail before the work and not after it, and make no folder for a run that may yet be refused."""
    nearest = next(folder for folder in (output, *output.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write into {output} ({error.strerror}). Choose another output=.") from None
