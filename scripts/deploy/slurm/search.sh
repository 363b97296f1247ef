#!/bin/bash
# One search as a Slurm job: the coordinator runs in this script, and each task is a worker.
#
#   sbatch --nodes=8 --cpus-per-task=32 search.sh model.onnx --data samples.npy -o run
#
# Submit it from a folder that every node can read, with both programs on the PATH. A job that is
# requeued or submitted again continues its run. BITFRONT_BIND and BITFRONT_PORT say where to
# listen, and BITFRONT_HOST is the name under which the other nodes reach this one.
#SBATCH --job-name=bitfront
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
set -eu

port=${BITFRONT_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
address=tcp://${BITFRONT_HOST:-$(hostname)}:$port
secret=$PWD/bitfront-$SLURM_JOB_ID.key
cache=${TMPDIR:-/tmp}/bitfront-cache-$(id -u)

rm -f "$secret"
bitfront keygen -o "$secret" --quiet
trap 'rm -f "$secret"' EXIT
echo "To watch: bitfront status --connect $address --secret-file $secret"

# srun does not always inherit the job's CPUs a task. A worker that dies must not end the others.
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    --no-kill --kill-on-bad-exit=0 --wait=0 \
    bitfront-worker --connect "$address" --secret-file "$secret" --cache "$cache" --once &

# Slurm ends the workers that are still there when this script does.
bitfront search "$@" --threads 0 --listen "tcp://${BITFRONT_BIND:-0.0.0.0}:$port" \
    --secret-file "$secret"
