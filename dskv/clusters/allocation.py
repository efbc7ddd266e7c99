"""A whole cluster inside one Slurm job: a worker for each of the job's tasks."""

import os
from contextlib import ExitStack

from distributed import Client

from dskv.clusters.hosting import host_scheduler, private_folder, require_program
from dskv.clusters.joining import await_workers, last_line, start_program
from dskv.clusters.schema import Allocation
from dskv.engine.watching import WorkerSource, watch_workers
from dskv.errors import InputError


def start(spec: Allocation, work_dir: str, stack: ExitStack) -> Client:
    """Start a scheduler here and a worker in each of the job's tasks, until `stack` closes."""
    job = os.environ.get("SLURM_JOB_ID")
    if job is None:
        raise InputError(
            "a cluster of the kind allocation runs inside a Slurm job: start dskv with sbatch or salloc, or "
            "use the kind slurm, which submits its own jobs"
        )
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        raise InputError("run dskv once in the job, without srun: it starts the workers with srun itself")
    require_program("srun", "load Slurm's commands in the job script")
    tasks = int(os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", "1"))
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK", "1"))
    if spec.min_workers > tasks:
        raise InputError(f"min_workers is {spec.min_workers}, but the job has {tasks} tasks; raise --ntasks")

    private = private_folder(spec, work_dir)
    threads = spec.threads or cores
    client, invitation = host_scheduler(spec, threads, private, stack)
    worker = [
        f"exec {spec.python} -m distributed.cli.dask_worker {invitation.address}",
        f"--nworkers 1 --nthreads {threads} --death-timeout 60",
        f'--memory-limit "$({spec.python} -m dskv.clusters.shares)"',
        *invitation.options,
    ]
    srun = ["srun", f"--ntasks={tasks}", f"--cpus-per-task={cores}", "--overlap", "--export=ALL"]
    # The other workers carry on when one task or node is lost.
    srun += ["--kill-on-bad-exit=0", "--wait=0", "--no-kill", *spec.srun_args]
    log = private / "logs" / f"allocation-{job}.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as stream:
        script = "\n".join([*invitation.setup, " ".join(worker)])
        step = start_program([*srun, "bash", "-c", script], stack, stream)

    def status() -> str:
        if step.poll() is not None:
            lines = [
                line for line in log.read_text(errors="replace").splitlines() if " - INFO - " not in line
            ]
            from_workers = [line for line in lines if not line.startswith("srun:")]
            cause = last_line("\n".join(from_workers or lines))
            raise InputError(f"srun has ended ({cause}); see {log}")
        return f"srun is running {tasks} tasks"

    source = WorkerSource(status, spec.timeout, is_ours=True)
    await_workers(client, spec.min_workers, source)
    watch_workers(client, source)
    return client
