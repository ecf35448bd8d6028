"""The one error that commands print without a traceback."""


class InputError(ValueError):
    """Something the user can put right. The message names the thing, the cause and the way out."""


class DamageError(InputError):
    """A stored file is not as it was written. The message names it, and says how to recover."""
