#!/usr/bin/env bash
# One grid on a Ray cluster that spans a Slurm allocation. Near the time limit it saves and requeues itself.
#
#   sbatch [--nodes=4] cluster/slurm_ray.sh GRID OUT [OPTIONS OF deyo run]
#
# Submit from the checkout, after `make install`, or name the environment in DEYO_VENV. Every node must see it.
# Where the first node's name does not resolve to an address that the others reach, set HEAD_INTERFACE or HEAD_IP.
#SBATCH --job-name=deyo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

refuse() { echo "$1" >&2; exit 2; }

[[ $# -ge 2 && -v SLURM_JOB_ID ]] || refuse "Usage: sbatch cluster/slurm_ray.sh GRID OUT [OPTIONS]"
bin=${DEYO_VENV:-$SLURM_SUBMIT_DIR/.venv}/bin
[[ -x $bin/deyo ]] || refuse "$bin/deyo is missing. Run 'make install' in the checkout, or set DEYO_VENV."

exec "$bin/python" -P -m cluster.slurm.job --ray "$bin/deyo" run "$1" --out "$2" "${@:3}"
