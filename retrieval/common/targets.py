"""Code that a config names by `_target_`, which may be a researcher's own."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from retrieval.errors import InputError

LIBRARIES = "retrieval.", "torch.", "pytorch_lightning."


class OwnCodeError(Exception):
    """It is no InputError, so commands print it, and its cause, with their tracebacks."""


def bound(config: Mapping[str, Any], key: str, *given: str) -> Callable[..., Any]:
    """The class or function at `key`, with its options. The caller will pass the parameters in `given`."""
    options = dict(config)
    target = str(options.pop("_target_", None))
    found = located(target, key)
    try:
        inspect.signature(found).bind(*given, **options)
    except TypeError as error:
        takes = f"It must take {', '.join(given)}, and then the options of {key}." if given else ""
        raise InputError(f"{key} does not suit {target}: {error}. {takes}".strip()) from None
    return partial(found, **options)


def built(config: Mapping[str, Any], key: str, **given: Any) -> Any:
    """An instance of the class at `key`, which gets the values of `given` in order."""
    make = bound(config, key, *given)
    try:
        return make(*given.values())
    except Exception as error:
        if isinstance(error, InputError) or config["_target_"].startswith(LIBRARIES):
            raise
        raise OwnCodeError(f"{config['_target_']} failed while it was built; see above.") from error


def located(target: str, key: str) -> Any:
    module, _, name = target.rpartition(".")
    advice = f"{key}._target_ must be like mine.Name, for a file mine.py in the working folder or on the path"
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise InputError(f"{advice}, not {target!r}.")
    # An installed command does not look in the working folder. Last on the path, it hides no library.
    if not target.startswith(LIBRARIES) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(import_module(module), name, None)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
            raise OwnCodeError(f"{module} failed while it was imported; see above.") from error
        raise InputError(f"There is no module {module}. {advice}.") from None
    if not callable(found):
        raise InputError(f"{module} has no class or function {name}. Check {key}._target_.")
    return found
