"""The one error that commands print without a traceback."""

import textwrap


class InputError(ValueError):
    """Something the user can put right. The message names the thing, the cause and the way out."""


class DamageError(InputError):
    """A stored file is not as it was written. The message names it, and says how to recover."""


def first_line(error: BaseException) -> str:
    """Of another library's error, to quote within a sentence of ours."""
    line = str(error).strip().partition("\n")[0]
    return textwrap.shorten(line, 240).rstrip(". ") or type(error).__name__
