# dskv runs on a login node and keeps four worker jobs in the queue until it is done.
kind: slurm
work_dir: $SCRATCH/dskv     # every node mounts it at this path
jobs: 4
cores: 16                   # of each job; one worker process a core
memory: 64GB                # of each job
walltime: 02:00:00          # a job that ends is replaced
# queue: compute
# account: speech
# interface: ib0
# directives: [--constraint=avx512]
# setup: [module load python]
# python: apptainer exec --bind /scratch /path/to/dskv.sif python
