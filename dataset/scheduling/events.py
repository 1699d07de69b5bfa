"""Events that tasks send to the process that started them."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

logger = logging.getLogger(__name__)

ProgressUnit = Literal["views", "pairs"]


@dataclass(frozen=True)
class ProgressEvent:
    """One unit of work has finished."""

    unit: ProgressUnit


@dataclass(frozen=True)
class LogEvent:
    """A message for the user, with a `logging` level."""

    level: int
    message: str


Event = ProgressEvent | LogEvent
EventHandler = Callable[[Event], None]


def create_event_handler(unit: ProgressUnit, advance: Callable[[], None]) -> EventHandler:
    """Return a thread-safe handler that calls `advance` per finished `unit` and logs each message once."""
    logged_messages: set[str] = set()
    lock = threading.Lock()

    def handle_event(event: Event) -> None:
        with lock:
            if isinstance(event, ProgressEvent):
                if event.unit == unit:
                    advance()
            elif event.message not in logged_messages:
                logged_messages.add(event.message)
                logger.log(event.level, "%s", event.message)

    return handle_event
