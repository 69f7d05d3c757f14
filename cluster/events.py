"""What a pool tells its driver."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Started:
    """The job was handed to a worker, for the first time or again."""

    job_id: str
    node: str


@dataclass(frozen=True)
class Progress:
    """The newest value that the job gave to `link.progress`."""

    job_id: str
    value: Any


@dataclass(frozen=True)
class Message:
    """A value that the job gave to `link.send`. It counts as handled when the driver asks for the next event."""

    job_id: str
    value: Any


@dataclass(frozen=True)
class Finished:
    job_id: str
    result: Any


@dataclass(frozen=True)
class Retrying:
    """The job is back in the queue."""

    job_id: str
    reason: str


@dataclass(frozen=True)
class Failed:
    job_id: str
    error: str
    traceback: str


@dataclass(frozen=True)
class Remark:
    """Something that the user should read."""

    text: str


Event = Started | Progress | Message | Finished | Retrying | Failed | Remark
