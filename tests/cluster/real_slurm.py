"""A real Slurm cluster of two nodes, in PID, mount, UTS and network namespaces of its own.

Ending the namespaces' first process ends all the others. Slurm sees no cgroup and no /run of the machine's.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.shared import missing
from tests.waiting import wait_until

INTERFACE = "lo:ray"  # Ray swaps 127.0.0.1 for an outside address, so the nodes talk on another one.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=5
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeHostname=login NodeAddr=127.0.0.1 Port=7001 CPUs=8 RealMemory=64000 Gres=gpu:1
NodeName=node2 NodeHostname=login NodeAddr=127.0.0.1 Port=7002 CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
"""
START = f"""
set -e
mount -t tmpfs none /run
mount -t tmpfs none /sys/fs/cgroup
mount --bind hosts /etc/hosts
hostname login
ip link set lo up
ip address add 127.0.0.2/8 dev lo label {INTERFACE}
mkdir /run/state /run/spool-node1 /run/spool-node2
mungekey --create --keyfile /run/munge.key
munged --force --key-file /run/munge.key --socket /run/munge.socket --pid-file /run/munge.pid \
    --seed-file /run/munge.seed --log-file /run/munge.log
slurmctld -D &
slurmd -D -N node1 &
slurmd -D -N node2 &
touch started
read -r  # Until the tests' process closes the pipe, or dies.
"""


class RealSlurm:
    def __init__(self, *lines):
        """Each line is added to slurm.conf, as in `RealSlurm("MaxArraySize=2")`."""
        self.lines = lines
        self.environment = dict(os.environ)  # Without what a test exports later.

    def __enter__(self):
        if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "ip"))):
            missing("needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2")
        self.home = Path(tempfile.mkdtemp(prefix="slurm-"))
        (self.home / "hosts").write_text("127.0.0.1 localhost\n127.0.0.2 login\n")
        (self.home / "slurm.conf").write_text("\n".join([CONFIGURATION.format(home=self.home), *self.lines, ""]))
        # slurmd refuses to start unless it knows the version, though no plug-in here uses cgroups.
        (self.home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.home / "gres.conf").write_text("Name=gpu File=/dev/null\n")  # A GPU to ask for, but not to compute on.
        self.variables = {"SLURM_CONF": str(self.home / "slurm.conf")}
        unshare = ["unshare", "--pid", "--mount", "--uts", "--net", "--fork", "--kill-child", "--mount-proc"]
        with (self.home / "daemons.log").open("w") as log:
            self.process = subprocess.Popen(
                [*unshare, "bash", "-c", START],
                cwd=self.home,
                env=os.environ | self.variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(lambda: (self.home / "started").exists() or self.process.poll() is not None)
            assert self.process.poll() is None, (self.home / "daemons.log").read_text()
            (first,) = psutil.Process(self.process.pid).children()
            self.enter = ["nsenter", f"--target={first.pid}", "--pid", "--mount", "--uts", "--net"]
            wait_until(lambda: self.run("sinfo", "--noheader", "--format=%D %T").stdout.strip() == "2 idle", 30)
        except BaseException:
            self.process.communicate()
            raise
        return self

    def __exit__(self, *_):
        self.process.communicate()
        shutil.rmtree(self.home)

    def run(self, *command, cwd="/", environment=None):
        """Run a command on the login node."""
        words = [*self.enter, f"--wdns={cwd}", *map(str, command)]
        return subprocess.run(
            words, env={**(environment or self.environment), **self.variables}, capture_output=True, text=True
        )

    def reach(self, monkeypatch):
        """Let this process give Slurm's commands as if it were on the login node."""
        (self.home / "bin").mkdir(exist_ok=True)
        for name in ("sbatch", "squeue", "scontrol", "scancel"):
            (command := self.home / "bin" / name).write_text(
                f'#!/bin/sh\nexec {shlex.join(self.enter)} --wdns="$PWD" {shutil.which(name, path=os.defpath)} "$@"\n'
            )
            command.chmod(0o755)
        monkeypatch.setenv("PATH", str(self.home / "bin"), prepend=os.pathsep)
        monkeypatch.setenv("SLURM_CONF", self.variables["SLURM_CONF"])

    def job(self, name):
        """What Slurm holds on a job, such as its Partition."""
        shown = self.run("scontrol", "show", "job", "--oneliner", name).stdout
        return dict(word.split("=", 1) for word in shown.split() if "=" in word)

    @contextmanager
    def drained(self):
        """Meanwhile no node takes a job, as during maintenance."""
        self.run("scontrol", "update", "NodeName=node[1-2]", "State=DRAIN", "Reason=test").check_returncode()
        try:
            yield
        finally:
            self.run("scontrol", "update", "NodeName=node[1-2]", "State=RESUME").check_returncode()

    def queue(self):
        """The state of each job, or task of an array, that has not ended."""
        listing = self.run("squeue", "--noheader", "--array", "--format=%i %T")
        assert listing.returncode == 0, listing.stderr
        return dict(line.split() for line in listing.stdout.splitlines())

    def strays(self):
        """The command lines of the processes that jobs have left."""
        lines = self.run("ps", "-e", "--no-headers", "-o", "pid,stat,comm,args").stdout.splitlines()
        rows = [line.split(None, 3) for line in lines]
        own = {"munged", "slurmctld", "slurmscriptd", "slurmd", "ps"}
        return [args for pid, state, name, args in rows if pid != "1" and state[0] != "Z" and name not in own]
