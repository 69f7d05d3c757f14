"""A command that dies as by `kill -9`, just before a chosen change to the disk."""

import itertools
import math
import os
import sys

from pipeline.worker import loop
from tests.pipeline.lab import deyo

KILLED = 137


def killed(arguments, at, name="", within=""):
    """Whether it came to its `at`th renaming or removal, of the paths that end in `name` and hold `within`."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, KILLED), arguments
        return status == KILLED
    changes, driver, status = itertools.count(1), os.getpid(), 1

    def watch(event, details):
        if event in ("os.rename", "os.remove", "os.rmdir") and os.getpid() == driver:
            path = str(details[event == "os.rename"])
            wanted = path.endswith(name) and within in path and not path.endswith("beat.json")
            if wanted and not (name and event == "os.remove") and next(changes) == at:
                os._exit(KILLED)

    try:
        loop.SAVING_SHARE = math.inf  # So that checkpoints do not depend on the machine's speed.
        sys.addaudithook(watch)
        ended = deyo(*arguments)
        os.write(2, ended.err.encode())
        status = ended.code
    finally:
        os._exit(status)
