#!/usr/bin/env bash
# One grid as a job array of single GPUs, without Ray. Each task runs one shard of the streams in a folder of its own.
#
#   sbatch [--array=0-15] cluster/slurm_array.sh GRID OUT [OPTIONS OF deyo run]
#   deyo table OUT
#
# Submit from the checkout, after `make install`, or name the environment in DEYO_VENV.
# To submit some tasks again, give the whole count: SHARDS=16 sbatch --array=3,7 ...
#SBATCH --job-name=deyo
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

refuse() { echo "$1" >&2; exit 2; }

[[ $# -ge 2 && -v SLURM_ARRAY_TASK_ID ]] || refuse "Usage: sbatch cluster/slurm_array.sh GRID OUT [OPTIONS]"
bin=${DEYO_VENV:-$SLURM_SUBMIT_DIR/.venv}/bin
[[ -x $bin/deyo ]] || refuse "$bin/deyo is missing. Run 'make install' in the checkout, or set DEYO_VENV."
if [[ ! -v SHARDS ]]; then
    SHARDS=$SLURM_ARRAY_TASK_COUNT
    ((SLURM_ARRAY_TASK_MAX == SHARDS - 1)) || refuse "The array is not 0 to N-1. Set SHARDS to the whole count."
fi

exec "$bin/python" -P -m cluster.slurm.job \
    "$bin/deyo" run "$1" --out "$2/shard-$SLURM_ARRAY_TASK_ID" --in-process --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" "${@:3}"
