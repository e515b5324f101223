"""Logging of errors that can recur on every frame."""

import logging
import math
import time

from warnav_perception.errors import SelfReturnError, WarnavError
from warnav_perception.settings import Stream

log = logging.getLogger(__name__)

THROTTLE_PERIOD = 10.0  # s
# These persist until the node is reconfigured, so a repetition would add no information.
LOGGED_ONCE = (SelfReturnError,)


class ThrottledLog:
    """Logs each class of error at most once per THROTTLE_PERIOD for each stream."""

    def __init__(self) -> None:
        self._log_times: dict[tuple[Stream, type[WarnavError]], float] = {}

    def log_error(
        self, stream: Stream, error: WarnavError, include_traceback: bool = False
    ) -> None:
        """`include_traceback` appends that of the exception that the caller is handling."""
        now, key = time.monotonic(), (stream, type(error))
        period = math.inf if isinstance(error, LOGGED_ONCE) else THROTTLE_PERIOD
        if key not in self._log_times or now - self._log_times[key] >= period:
            self._log_times[key] = now
            log.warning("%s%s", stream.message_prefix, error, exc_info=include_traceback)
