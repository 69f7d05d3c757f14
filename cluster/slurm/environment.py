"""Which variables reach Slurm's commands, and through sbatch the job.

Slurm's commands take options from the environment. Sites and users export some, and a job sets dozens more.
"""

import re
from collections.abc import Mapping

_DROPPED = (
    # An enclosing job's size and bindings, which srun would apply to ours.
    "(SLURM|SLURMD|SRUN)_.*|SBATCH_MEM_BIND.*|CUDA_VISIBLE_DEVICES",
    # These hide jobs, even those that are asked for by number.
    "(SQUEUE|SCANCEL)_.*",
    # The script alone decides the job's size, also by leaving a line out.
    "SBATCH_(ARRAY_INX|GRES|GPUS.*|CPUS_PER_GPU|MEM_PER_.*)",
    # The job needs the submitter's variables and a single log, and submitting must not wait for its end.
    "SBATCH_(EXPORT|GET_USER_ENV|ERROR|WAIT)",
)
_KEPT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_HINT", "SLURM_UMASK"}


def for_slurm(variables: Mapping[str, str]) -> dict[str, str]:
    dropped = re.compile("|".join(_DROPPED))
    return {name: value for name, value in variables.items() if name in _KEPT or not dropped.fullmatch(name)}
