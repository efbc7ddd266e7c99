#!/bin/bash
# Runs a dskv command on one node's threads, which is fastest for as long as one node is enough.
#   sbatch one-node.sbatch evaluate enroll.zarr test.zarr --model plda.zarr
#SBATCH --job-name=dskv
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=02:00:00
set -euo pipefail

# exec, so that Slurm's SIGTERM reaches dskv and unfinished output is removed.
exec dskv "$@" --threads "${SLURM_CPUS_PER_TASK:-1}"
