#!/usr/bin/env bash
# Usage: sbatch [OPTIONS] slurm.sbatch PRESET|FILE [key=value ...]
# Runs on one node, and needs `warband` on the PATH. OPTIONS, such as --gpus=1, override those below.
#SBATCH --job-name=warband
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# Each job starts its own Ray, which warband limits to the job's CPUs and memory.
unset RAY_ADDRESS
RAY_TMPDIR=$(mktemp -d /tmp/ray-XXXXXX) # short, because socket paths have a length limit
export RAY_TMPDIR
trap 'rm -rf "$RAY_TMPDIR"' EXIT
[ -n "${SLURM_JOB_GPUS:-}" ] || export CUDA_VISIBLE_DEVICES=

# A requeued job keeps its id, and so its run directory. An --out argument overrides this one.
warband train --out "runs/slurm-$SLURM_JOB_ID" --resume "$@" &
run_pid=$!

time_limit_reached=
trap 'time_limit_reached=yes; kill -TERM "$run_pid"' USR1
trap : TERM # Slurm also signals the run, which needs time to save a checkpoint
while wait "$run_pid"; status=$?; kill -0 "$run_pid" 2>/dev/null; do :; done

if [ -n "$time_limit_reached" ] && [ "$status" -eq 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
