#!/usr/bin/env bash
# A sweep on a Ray cluster that lasts for one Slurm job. With Sweeper's environment active:
#   sbatch jobs/slurm.sh SPEC [FLAGS OF sweeper run]
# The same command resumes it. For GPUs, add a flag such as --gpus-per-node=4 to sbatch.
#SBATCH --job-name=sweeper
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Shortly before the time limit, the sweep is told to stop and records where it was.
#SBATCH --signal=B:TERM@60
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ray keeps sockets and logs here. Its usual /tmp/ray belongs to whichever user came first, and a
# job's own scratch folder often has too long a name for a socket.
RAY_TMPDIR=$(mktemp --directory /tmp/sweeper-XXXXXXXXXX)
export RAY_TMPDIR

# Left to itself, Ray would count other jobs' cores and cards too. Each node has its own figures.
start_ray() {
  install --directory --mode=700 "$RAY_TMPDIR" || return
  ray start --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "$@"
}
export -f start_ray

# Another job's head may share this node.
port=$((20000 + SLURM_JOB_ID % 10000))
address=$SLURMD_NODENAME:$port
start_ray --head --port="$port" --include-dashboard=false

# The other nodes take trials as they join. Slurm ends them all when the sweep does.
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c "start_ray --block --address=$address" &
fi

exec sweeper run "$@" --address "$address"
