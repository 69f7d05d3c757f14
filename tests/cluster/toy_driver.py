"""A driver as a process of its own: `toy_driver.py [quick | wait] [ADDRESS]`. It prints each event on a line."""

import os
import signal
import sys

from tests.cluster.toys import job, toy_pool
from tests.waiting import wait_until


def quick(link):
    import pipeline

    return os.environ["HOME"], pipeline.__path__[0]


def wait(link):
    link.send("running")
    with link.patient():
        wait_until(lambda: link.stopping, 600)
    link.send("saved")


def main(name, address=None):
    pools = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: pools[0].stop())
    with toy_pool(address=address, workers=1) as pool:
        pools.append(pool)
        for job_id in ("first", "second"):
            pool.submit(job(job_id, {"quick": quick, "wait": wait}[name]))
        for event in pool.events():
            print(event, flush=True)
    return 130 if name == "wait" else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
