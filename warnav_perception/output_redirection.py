"""Suppression of the console output of native libraries, which bypasses `sys.stdout`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STANDARD_ERROR = 2  # its file descriptor


@contextmanager
def suppress_standard_error() -> Iterator[None]:
    """Redirect standard error to the null device while the block runs."""
    sys.stdout.flush()
    saved_descriptor = os.dup(STANDARD_ERROR)
    try:
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), STANDARD_ERROR)
            yield
    finally:
        os.dup2(saved_descriptor, STANDARD_ERROR)
        os.close(saved_descriptor)
