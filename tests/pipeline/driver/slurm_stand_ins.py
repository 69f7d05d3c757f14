"""Stand-ins for Slurm's commands. A test runs the jobs' own commands itself."""

import os
import re
import shlex

from tests.pipeline.lab import LEARNING, deyo

GRID = {"methods": ["source", LEARNING], "seeds": [1, 2], "limit": 16}
SBATCH = """
[[ -e refusal ]] && { cat refusal >&2; exit 1; }
[[ -e array-refusal && $* == *--array* ]] && { cat array-refusal >&2; exit 1; }
[[ $1 == --test-only ]] && exit
job=$(($(ls scripts | wc -l) + 1)); cat > scripts/$job; echo $job
"""
SQUEUE = 'cat "queue/${last#--jobs=}" 2>/dev/null || { echo "Invalid job id specified" >&2; exit 1; }'
NOTE = 'echo "${0##*/} $*" >> calls'


class StandIns:
    def __init__(self, lab, monkeypatch):
        self.lab = lab
        for name, body in {"sbatch": SBATCH, "squeue": SQUEUE, "scontrol": NOTE, "scancel": NOTE}.items():
            lab.write(f"bin/{name}", f"#!/bin/bash\ncd {lab.path}; last=${{!#}}\n{body}").chmod(0o755)
        (lab.path / "scripts").mkdir()
        monkeypatch.setenv("PATH", str(lab.path / "bin"), prepend=os.pathsep)

    def submit(self, *flags, code=0, **changes):
        ended = deyo("submit", self.lab.grid(**GRID | changes), "--out", self.lab.out, *flags)
        assert ended.code == code, ended.err
        return ended

    def scripts(self):
        return [path.read_text() for path in sorted((self.lab.path / "scripts").iterdir(), key=lambda p: int(p.name))]

    def tasks(self, job):
        return re.search(r"--array=([\d,]+)", self.scripts()[job - 1])[1].split(",")

    def calls(self):
        return (self.lab.path / "calls").read_text().splitlines()

    def command(self, job, task=None):
        words = shlex.split(self.scripts()[job - 1].splitlines()[-1])
        return [task if word == "$SLURM_ARRAY_TASK_ID" else word for word in words[words.index("job") :]]

    def run(self, job, *tasks):
        for task in tasks or [None]:
            ended = deyo(*self.command(job, task))
            assert ended.code == 0, ended.err
