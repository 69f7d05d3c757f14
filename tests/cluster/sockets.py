"""Watch every address that a command and its descendants bind, connect or send to."""

import re
import shutil
import subprocess

from tests.shared import missing

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def traced(file):
    """The prefix for a command. Empty where strace is missing or not allowed."""
    strace = ["strace", "-f", "--seccomp-bpf", "-o", file, "-e", "trace=connect,bind,sendto"]
    return strace if shutil.which("strace") and subprocess.run([*strace, "true"]).returncode == 0 else []


def assert_only_loopback(file):
    if not file.exists():
        missing("the rest needs strace")
    calls = [line for line in file.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert calls
    by_address = {re.search(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', line)[1]: line for line in calls}
    assert [line for address, line in by_address.items() if address not in LOOPBACK] == []
