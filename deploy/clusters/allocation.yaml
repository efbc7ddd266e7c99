# Inside one Slurm job: a worker for each task, with --cpus-per-task threads.
kind: allocation
work_dir: $SCRATCH/dskv
# interface: ib0
