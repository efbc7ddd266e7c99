#!/bin/bash
# Runs a dskv command on a cluster inside this job: a worker for each task.
#   sbatch allocation.sbatch allocation.yaml evaluate enroll.zarr test.zarr --model plda.zarr
#SBATCH --job-name=dskv
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
set -euo pipefail

cluster_file=${1:?give a cluster file of the kind allocation, then a dskv command}
shift
# No srun here: dskv runs once, hosts the scheduler, and starts the workers itself.
exec dskv "$@" --cluster "$cluster_file"
