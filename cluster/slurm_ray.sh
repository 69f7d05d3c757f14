#!/usr/bin/env bash
# One grid on a Ray cluster that spans a Slurm allocation. Near the time limit it saves and requeues itself.
#
#   sbatch [--nodes=4] cluster/slurm_ray.sh GRID OUT [OPTIONS OF deyo run]
#
# Submit from the checkout, after `make install`, or name the environment in DEYO_VENV. Every node must see it.
# Where the first node's name does not resolve to an address that the others reach, set HEAD_IP.
#SBATCH --job-name=deyo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

refuse() { echo "$1" >&2; exit 2; }

[[ $# -ge 2 && -v SLURM_JOB_ID ]] || refuse "Usage: sbatch cluster/slurm_ray.sh GRID OUT [OPTIONS]"
bin=${DEYO_VENV:-$SLURM_SUBMIT_DIR/.venv}/bin
[[ -x $bin/deyo ]] || refuse "$bin/deyo is missing. Run 'make install' in the checkout, or set DEYO_VENV."

# The token keeps other users of these nodes out. The report address is invalid on purpose, so Ray sends no report.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
ip=${HEAD_IP:-$(hostname --ip-address | awk '{print $1}')}
port=$((20000 + SLURM_JOB_ID % 5000 * 2)) # Two jobs may share a node.
node_options=(--block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
    --object-store-memory=$((2 << 30)))

# Only what this script started is ended, by its id. Slurm ends the rest with the allocation.
scratch=$(mktemp -d /tmp/deyo-XXXXXX)
services=()
trap 'kill -TERM "${services[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# The head runs no stream. With this file in its own HOME, it does not ask for cloud metadata.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
HOME=$scratch "$bin/ray" start --head --node-ip-address="$ip" --port=$port --ray-client-server-port=$((port + 1)) \
    --num-cpus=0 --num-gpus=0 --include-dashboard=false --temp-dir="$scratch" "${node_options[@]}" &
services+=($!)

# Ray would count the whole machine, not the job's share. It finds the GPUs in CUDA_VISIBLE_DEVICES.
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
    --no-kill --kill-on-bad-exit=0 --wait=0 \
    "$bin/ray" start --address="$ip:$port" --num-cpus="$SLURM_CPUS_PER_TASK" \
    ${SLURM_MEM_PER_NODE:+"--memory=$((SLURM_MEM_PER_NODE << 20))"} "${node_options[@]}" &
services+=($!)

# The driver sizes its workers by the nodes that it finds, so let them join first.
timeout 600 "$bin/python" -P - "$ip:$port" "$SLURM_JOB_NUM_NODES" <<'PYTHON' || refuse "Ray did not start on every node."
import sys, time, ray
ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) <= int(sys.argv[2]):
    time.sleep(1)
PYTHON

"$bin/deyo" run "$1" --out "$2" --address "$ip:$port" "${@:3}" &
driver=$!

# USR1 warns of the time limit, so requeue. TERM comes from scancel or a pre-emption, so leave requeueing to Slurm.
out_of_time=false
trap 'out_of_time=true; kill -TERM $driver' USR1
trap 'kill -TERM $driver' TERM
while kill -0 $driver 2>/dev/null; do wait $driver || true; done # A signal ends `wait` early.
status=0
wait $driver || status=$?

if $out_of_time && ((status == 130 || status == 143)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
