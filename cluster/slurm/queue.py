"""Writing batch scripts, submitting them, and asking what became of them."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.jobs import ClusterError
from cluster.slurm.environment import for_slurm

Directives = Mapping[str, str | None]  # sbatch's long options. None is one that takes no value.

# Two minutes before the time limit, `cluster.slurm.job` saves the work and requeues the job.
ENDURING: Directives = {"signal": "B:USR1@120", "requeue": None, "open-mode": "append"}
ONE_GPU: Directives = {"gres": "gpu:1", "cpus-per-task": "8", "mem": "32G", "time": "04:00:00"}
WHOLE_NODES: Directives = {
    "gres": "gpu:4",
    "cpus-per-task": "32",
    "mem": "128G",
    "time": "12:00:00",
    "ntasks-per-node": "1",
    "no-kill": None,  # Without it, one failed node ends the whole allocation.
}
_REPLACES = {"gpus": "gres", "mem-per-": "mem", "cpus-per-gpu": "cpus-per-task", "no-requeue": "requeue"}
_IDLE_SCRIPT = "#!/bin/sh\n"
# The reasons for waiting that no free node cures: the job is too large for its partition, or for any one job.
_NEVER_STARTS = re.compile(r"BadConstraints|Partition(Config|NodeLimit|TimeLimit)|(QOS|Assoc)Max\w+Per(Job|Node)")
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


@dataclass(frozen=True)
class State:
    job: str
    task: int | None  # In an array.
    state: str
    reason: str

    @property
    def active(self) -> bool:
        return self.state not in _ENDED


def key_of(option: str) -> str:
    """sbatch's long name in a user's KEY=VALUE."""
    key = option.partition("=")[0].strip().lstrip("-").replace("_", "-").lower()
    if not re.fullmatch(r"[a-z][a-z-]+", key):
        raise ClusterError(f"--slurm {option}: write KEY=VALUE with sbatch's long name, such as partition=gpu.")
    return key


def overridden(defaults: Directives, options: Sequence[str]) -> Directives:
    """Apply the user's KEY=VALUE options. KEY alone is a switch, and `KEY=` drops a default."""
    directives = dict(defaults)
    for option in options:
        key = key_of(option)
        _, equals, value = option.partition("=")
        for prefix, default in _REPLACES.items():  # sbatch refuses the two together.
            if key.startswith(prefix):
                directives.pop(default, None)
        directives[key] = value if equals else None
    return {key: value for key, value in directives.items() if value != ""}


def script(directives: Directives, command: Sequence[str], *, on_ray: bool = False, array: bool = False) -> str:
    """A batch script that runs `command` in the present directory. An array's task appends its number to it."""
    lines = ["#!/bin/bash"]
    lines += [f"#SBATCH --{key}" + ("" if value is None else f"={_quoted(value)}") for key, value in directives.items()]
    words = shlex.join([sys.executable, "-P", "-m", "cluster.slurm.job", *(["--ray"] if on_ray else []), *command])
    lines += [
        f"cd {shlex.quote(str(Path.cwd()))}",
        f'exec {words} "$SLURM_ARRAY_TASK_ID"' if array else f"exec {words}",
    ]
    return "\n".join(lines) + "\n"


def _quoted(value: str) -> str:
    """For sbatch's own parser, which is not a shell's."""
    if re.search(r"[\r\n]", value):
        raise ClusterError(f"sbatch cannot take a line break in {value!r}.")
    return value if re.fullmatch(r"[\w@%+=:,./-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def submit(text: str) -> str:
    """Return the job's id, which is followed by ";cluster" at a site that has several."""
    # An exported SBATCH_ variable beats a script's lines, but not the command line.
    options = [shlex.split(line)[1] for line in re.findall(r"(?m)^#SBATCH .*", text)]
    try:
        _check([option for option in options if option != "--hold"])  # Slurm takes a held job of any size.
        return _sbatch(options, text)
    except ClusterError as error:
        asked = [option[2:] for option in options if re.match("--(array|gres|[cg]pus|mem|time|nodes|part|acc)", option)]
        advice = f"The job asks for {' '.join(asked)}. Change that with --jobs N, --nodes N or --slurm KEY=VALUE."
        raise ClusterError(f"{error}\n{advice}") from None


def _check(options: list[str]) -> None:
    """Refuse a job that could never start. sbatch itself would queue one that exceeds its partition's limits."""
    try:
        _call(["sbatch", "--test-only", *options], _IDLE_SCRIPT)
    except ClusterError:
        # It fails in the same words if the nodes are only drained. Why a real job waits tells the two apart.
        probe = _sbatch([*options, "--output=/dev/null"], _IDLE_SCRIPT)
        try:
            reasons = {state.reason for state in states(probe)}
        finally:
            cancel(probe)
        for reason in filter(_NEVER_STARTS.match, reasons):
            raise ClusterError(f"Slurm would keep this job waiting for ever, for the reason {reason}.") from None


def _sbatch(options: list[str], text: str) -> str:
    return _call(["sbatch", "--parsable", *options], text).strip().splitlines()[-1]


def release(job: str) -> None:
    """Let a job start that was submitted with `hold`."""
    number, site = _located(job)
    _call(["scontrol", *site, "release", number])


def cancel(job: str) -> None:
    number, site = _located(job)
    _call(["scancel", *site, number])


def _located(job: str) -> tuple[str, list[str]]:
    """The job's number, and the options that name its cluster."""
    number, _, site = job.partition(";")
    return number, [f"--clusters={site}"] if site else []


def states(job: str) -> list[State]:
    """The state of a job, or of each task of an array. Slurm forgets a job some minutes after it has ended."""
    number, site = _located(job)
    command = ["squeue", *site, "--noheader", "--array", "--states=all", "--format=%K|%T|%r", f"--jobs={number}"]
    try:
        listing = _call(command)
    except ClusterError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    rows = [line.split("|", 2) for line in listing.splitlines() if "|" in line]
    return [State(number, int(task) if task.isdigit() else None, state, reason) for task, state, reason in rows]


def _call(command: list[str], text: str = "") -> str:
    try:
        done = subprocess.run(command, input=text, env=for_slurm(os.environ), capture_output=True, text=True)
    except FileNotFoundError:
        raise ClusterError(f"There is no {command[0]} here. Give this command on a Slurm login node.") from None
    if done.returncode:
        raise ClusterError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
