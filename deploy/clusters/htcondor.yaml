kind: htcondor
work_dir: $SCRATCH/dskv
jobs: 32
cores: 1
memory: 4GB
options:                    # passed to dask-jobqueue's HTCondorJob
  disk: 2GB
