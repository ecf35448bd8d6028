"""The one error that commands print without a traceback."""


class InputError(ValueError):
    """Something the user can put right. The message names the thing, the cause and the way out."""
