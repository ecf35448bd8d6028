"""Turning what a user can put right into a short message and exit status 1."""

import errno
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from retrieval.errors import InputError


@contextmanager
def reporting() -> Iterator[None]:
    """Show the product's log, and its expected failures without a traceback."""
    # A name that the terminal's encoding lacks is escaped, as it already is on standard error.
    if isinstance(out := sys.stdout, io.TextIOWrapper) and (
        out.errors == "strict" or out.encoding != "utf-8"
    ):
        out.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("retrieval"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        told = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        sys.exit(f"Error: {told}" + " Make room on its disk, and run the same command again." * is_full)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
