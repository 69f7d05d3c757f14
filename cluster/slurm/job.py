"""Runs a command inside a Slurm job. When Slurm warns of the time limit, it lets the command save, and requeues.

    python -m cluster.slurm.job [--ray] COMMAND...

With --ray, a Ray cluster spans the job's nodes meanwhile, and the command is given its --address.
"""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from cluster.jobs import ClusterError
from cluster.slurm.nodes import ray_on_all_nodes

INTERRUPTED = (130, 143, -signal.SIGTERM)


def main(command: list[str]) -> int:
    process: subprocess.Popen[bytes] | None = None
    heard: set[int] = set()

    def stop(number: int, _: object) -> None:
        first = not heard
        heard.add(number)
        if process:
            process.terminate()
        elif first:
            raise KeyboardInterrupt

    try:
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, stop)
        with ExitStack() as stack:
            if command[0] == "--ray":
                command = [*command[1:], "--address", stack.enter_context(ray_on_all_nodes())]
            status = (process := subprocess.Popen(command)).wait()
    except KeyboardInterrupt:
        status = 130
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    # SIGTERM comes from scancel, which must stay cancelled, or from a pre-emption, which Slurm requeues itself.
    if heard == {signal.SIGUSR1} and status in INTERRUPTED:
        task = os.environ.get("SLURM_ARRAY_TASK_ID")
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}" if task else os.environ["SLURM_JOB_ID"]
        subprocess.run(["scontrol", "requeue", job])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
