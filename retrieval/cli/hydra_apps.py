"""The Hydra entry points, which take paths as a shell gives them and fail with short messages."""

import os
import re
import sys
from collections.abc import Callable

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from retrieval.cli.failures import reporting
from retrieval.cli.process import own_process
from retrieval.cli.sweeps import run_folder
from retrieval.common.ranks import process_group, world
from retrieval.errors import InputError

TEXT_KEYS = re.compile(
    r"\+*(output|trained|warm_start|codes|task\.captions|model\.codebook|code_file\.(query|database)_\w+"
    r"|data\.(root|train|query|database|images|separator|mirror))"
)
SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}  # Hydra would keep "no" as true text.
NAME_KEYS = "task.classes", "model.name"
LEFT_ALONE = re.compile(r"""null|0|[1-9]\d*|'.*'|".*\"""")


def _is_sweep(arguments: list[str]) -> bool:
    return "-m" in arguments or "--multirun" in arguments


def quote_paths(arguments: list[str]) -> list[str]:
    """Hydra's grammar rejects or misreads accents, spaces, commas, brackets and `=` in a bare value."""
    sweeping = _is_sweep(arguments)

    def quoted(value: str) -> str:
        if LEFT_ALONE.fullmatch(value):
            return value
        # A shell expands no tilde after "data.root=".
        return QuotedString(os.path.expanduser(value), Quote.single).with_quotes()  # noqa: PTH111

    def rewritten(argument: str) -> str:
        key, equals, value = argument.partition("=")
        if not (equals and TEXT_KEYS.fullmatch(key)):
            is_switch = value.lower() in SWITCHES and key not in NAME_KEYS
            return f"{key}={SWITCHES[value.lower()]}" if is_switch else argument
        several = sweeping and not LEFT_ALONE.fullmatch(value)
        return f"{key}={','.join(map(quoted, value.split(',') if several else [value]))}"

    return [rewritten(argument) for argument in arguments]


def _explain(error: BaseException) -> str:
    cause = error.__cause__ or error.__context__
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, InstantiationException) and cause is not None:
        if isinstance(cause, InputError | OSError):
            raise cause from None
        if isinstance(cause, TypeError | ValueError):
            return f"A setting of `data` is wrong: {cause}"
        raise error
    if isinstance(error, MissingConfigException):
        options = [option for option in error.options or () if option not in ("base", "plain")]
        choices = f" Choose from {', '.join(options)}." if options else ""
        return f"There is no config {error.missing_cfg_file}.{choices}"
    if isinstance(error, OverrideParseException):
        return f"{error.override!r} cannot be read. An option is written key=value."
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is needed. Add {error.full_key}=... to the command."
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return f"There is no option {cause.full_key}. --help lists them all."
    key = getattr(error, "full_key", None)
    return f"{key}: {first_line}" if key else first_line


def _run(config_name: str, task: Callable[[DictConfig], None]) -> None:
    own_process()
    sys.argv[1:] = quote_paths(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and leaves the printing to us.
    with reporting(), process_group():
        try:
            hydra.main("pkg://retrieval.configs", config_name, version_base="1.3")(task)()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(_explain(error)) from None


def _refuse_shared_sweep(*counts: object) -> None:
    """Hydra goes on to the next run after a failure, which would leave the ranks out of step."""
    if _is_sweep(sys.argv[1:]) and any(count != 1 for count in (world().world_size, *counts)):
        raise InputError("--multirun takes one process. With several, give each run a command of its own.")


def _in_own_folder(cfg: DictConfig) -> DictConfig:
    if _is_sweep(sys.argv[1:]):
        typed = OmegaConf.to_container(cfg)["output"]  # type: ignore[index,call-overload]
        command = [x for x in sys.argv[1:] if "=" in x and not x.startswith("-")]
        cfg.output = str(
            run_folder(str(cfg.output), str(typed), command, list(HydraConfig.get().overrides.task))
        )
    return cfg


def _train(cfg: DictConfig) -> None:
    from retrieval import training

    _refuse_shared_sweep(cfg.trainer.devices, cfg.trainer.num_nodes)
    training.train(_in_own_folder(cfg))


def _evaluate(cfg: DictConfig) -> None:
    from retrieval.evaluation import run

    _refuse_shared_sweep()
    run.evaluate_each(_in_own_folder(cfg))


def train() -> None:
    _run("train", _train)


def evaluate() -> None:
    _run("evaluate", _evaluate)
