"""Cluster files, the job scripts made from them, and what dskv listens on. tests/deploy has real clusters."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed.nanny import WorkerProcess

import dskv
from dskv.clusters import hosting, queues
from dskv.clusters.preload import PRELOAD
from dskv.clusters.reading import read_cluster_file
from dskv.clusters.schema import QUEUES
from dskv.engine.settings import active_client, setting
from tests.deploy.support import DEPLOY, LOOPBACK, background, hosts, listening, scoring_job, until

SLURM = "kind: slurm\ncores: 4\nmemory: 8GB\n"
ADDRESS = f"tls://{LOOPBACK}:1"


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "cluster.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return str(tmp_path / "cluster.yaml")

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the key 'kind'"),
        ("- slurm", "needs the key 'kind'"),
        ("kind: slrum", "unknown kind 'slrum': use one of local, slurm"),
        ("kind: slurm\ncores: 4\nmemroy: 8GB", r"no key 'memroy' \(did you mean memory\?\)"),
        ("kind: local\nqueue: gpu", "the kind local has no key 'queue'; use one of"),
        ("kind: slurm\ncores: 4", "needs the key 'memory'"),
        ("kind: slurm\ncores: 4\nmemory: 8", "memory: write a size with its unit"),
        (SLURM + "jobs: 0", "jobs: should be greater than or equal to 1, not 0"),
        (SLURM + "jobs: yes", "jobs: should be a valid integer"),
        (SLURM + "walltime: 90", "walltime: write a time above zero as HH:MM:SS"),
        (SLURM + "walltime: 1:30", "not '1:30'"),
        (SLURM + "threads: 3", r"cores \(4\) must be a multiple of threads \(3\)"),
        (SLURM + "min_workers: 5", "the jobs hold only 4"),
        (SLURM + "dashboard: ':8787'", "dashboard: write HOST:PORT"),
        (SLURM + 'queue: "a\\nb"', "queue: write one line"),
        (SLURM + "work_dir: $DSKV_UNSET/work", r"work_dir: \$DSKV_UNSET is not set"),
        (SLURM + "cores: 8", "line 4: 'cores' is given twice"),
        (SLURM + "\tjobs: 2", "line 4: not valid YAML"),
        (SLURM + "setup: &a [x]\ndirectives: *a", "line 5: aliases are not supported"),
        (SLURM + "queue: !!python/name:os.getcwd ''", "line 4: not valid YAML"),
        pytest.param(SLURM + "#" * 70_000, "over the limit of 64 KB", id="long"),
        (b"kind: local # \xe9", "not YAML in UTF-8"),
        (SLURM, "set work_dir in the file, or give `work_dir`"),
        ("kind: kubernetes\nname: --all", "name: should match pattern"),
        ("kind: allocation\nwork_dir: work", "runs inside a Slurm job"),
        (SLURM + "work_dir: work", "sbatch is not on the PATH"),
    ],
)
def test_a_faulty_cluster_file_is_refused_before_anything_starts(text, message, written, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(dskv.InputError, match=rf"cluster\.yaml: .*{message}"):
        dskv.cluster(written(text)).start()
    assert setting("work_dir") is None


def test_the_command_refuses_what_it_cannot_run_on(cli, written, tmp_path):
    demo = ["demo", "-o", tmp_path / "demo", "--cluster"]
    assert "no such cluster file" in cli.error(*demo, tmp_path / "absent.yml")
    assert "or FILE.yaml" in cli.error(*demo, "slurm")
    assert "--workers does not apply" in cli.error(*demo, written(SLURM), "--workers", 2)
    assert "needs a client certificate" in cli.error(*demo, ADDRESS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_they_look_like(encoding, written, tmp_path):
    text = SLURM + "walltime: 1:30:00\ntimeout: 1-00:00:01\naccount: 0123\nqueue:\nwork_dir: shared/é"
    spec = read_cluster_file(written(text.replace("\n", "\r\n").encode(encoding)), threads=2)
    assert (spec.walltime, spec.timeout, spec.account, spec.queue) == (5400, 86401, "0123", None)
    assert (spec.memory, spec.processes, spec.work_dir) == (8 * 10**9, 2, str(tmp_path / "shared" / "é"))


@pytest.mark.parametrize("path", sorted((DEPLOY / "clusters").glob("*.yaml")), ids=lambda path: path.name)
def test_the_example_files_are_valid(path, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch")
    spec = read_cluster_file(str(path))
    assert spec.kind == path.stem
    assert spec.work_dir in (None, "/scratch/dskv", "s3://BUCKET/work")


def job_script(path, private):
    spec = read_cluster_file(path)
    invitation = hosting.invite(spec, 1, ADDRESS, private, private / "keys")
    return queues.make_job(spec, invitation, Path(path).parent / "logs", private / "job1").job_script()


HEADERS = {
    "slurm": ["#SBATCH -p long", "#SBATCH -A speech", "#SBATCH -t 26:00:00"],
    "pbs": ["#PBS -q long", "#PBS -A speech", "#PBS -l walltime=26:00:00"],
    "moab": ["#PBS -q long", "#PBS -A speech", "#PBS -l walltime=26:00:00"],
    "sge": ["#$ -q long", "#$ -P speech", "#$ -l h_rt=26:00:00"],
    "lsf": ["#BSUB -q long", '#BSUB -P "speech"', "#BSUB -W 26:00\n"],
    "oar": ["#OAR -q long", "#OAR --project speech", "core=4,walltime=26:00:00"],
    "htcondor": ["MY.DaskWorkerDisk = 1000000000"],
}
# Four cores and 8 GB, which is 7,630 MiB, or 1,908 MiB a core.
REQUESTS = {
    "slurm": ["#SBATCH --cpus-per-task=4", "#SBATCH --mem=8G"],
    "pbs": ["#PBS -l select=1:ncpus=4:mem=7630MB"],
    "moab": ["#PBS -l nodes=1:ppn=4,mem=7630mb"],
    "sge": ["#$ -pe smp 4", "#$ -l mem_free=1908M"],
    "lsf": ["#BSUB -n 4", "span[hosts=1]", '#BSUB -R "rusage[mem=7630MB/host]"'],
    "oar": ["/nodes=1/core=4", "#OAR -p memcore>=1908"],
    "htcondor": ["MY.DaskWorkerCores = 4", "MY.DaskWorkerMemory = 8000000000"],
}
OWN_KEYS = {
    "htcondor": "options: {disk: 1GB}",
    "lsf": "queue: long\naccount: speech\noptions: {use_stdin: true, lsf_units: mb}",
    "oar": "queue: long\naccount: speech\noptions: {memory_per_core_property_name: memcore}",
}


@pytest.mark.parametrize("kind", QUEUES)
def test_each_kind_of_job_asks_for_its_share_and_speaks_tls(kind, written, tmp_path):
    own = OWN_KEYS.get(kind, "queue: long\naccount: speech")
    script = job_script(written(SLURM.replace("slurm", kind) + f"walltime: 1-02:00:00\n{own}"), tmp_path)
    worker = ["--nworkers 4", "--nthreads 1", "--lifetime 84240s", f"--dashboard-address {LOOPBACK}:0"]
    worker += [f"--preload {PRELOAD}", "POLARS_MAX_THREADS=1", f"--tls-key {tmp_path}/keys/tls.key"]
    for part in [*HEADERS[kind], *REQUESTS[kind], *worker, ADDRESS]:
        assert part in script


def test_a_sites_own_names_for_cores_and_memory_replace_the_usual_ones(written, tmp_path):
    own = "directives: [-pe threaded 4]\noptions: {resource_spec: h_vmem=2G}"
    script = job_script(written(SLURM.replace("slurm", "sge") + own), tmp_path)
    assert (script.count("#$ -pe"), "-pe threaded 4" in script, "mem_free" in script) == (1, True, False)
    script = job_script(written(SLURM.replace("slurm", "sge") + "directives: [-q bigmem.q]"), tmp_path)
    assert "mem_free=1908M" in script
    with pytest.warns(UserWarning, match="memory_per_core_property_name"):
        assert "/nodes=1/core=4" in job_script(written(SLURM.replace("slurm", "oar")), tmp_path)


def test_a_job_script_passes_awkward_paths_whole(written, tmp_path):
    private = tmp_path / "it's $HOME; here"
    (tmp_path / "python").write_text('printf "%s\\n" "$NUMBA_CACHE_DIR" $OPENBLAS_NUM_THREADS $SITE "$@"')
    keys = f"python: sh {shlex.quote(str(tmp_path))}/python\nsetup: [export SITE=ready]"
    script = job_script(written(SLURM + keys), private)
    environment = {"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "64"}
    words = subprocess.check_output(["sh", "-uc", script], env=environment, text=True).splitlines()
    assert words[:3] == [str(private / "numba"), "1", "ready"]
    assert words[words.index("--tls-key") + 1] == str(private / "keys" / "tls.key")


@pytest.mark.parametrize(
    ("options", "message"), [("{jobmem: 1G}", "jobmem"), ("{security: false}", "dskv sets security")]
)
def test_faulty_options_are_named(options, message, written, tmp_path):
    with pytest.raises(dskv.InputError, match=f"options: .*{message}"):
        job_script(written(f"{SLURM}options: {options}"), tmp_path)


def test_keys_never_go_to_a_url_or_a_folder_that_others_can_enter(written, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    spec = read_cluster_file(written(SLURM))
    folder = hosting.private_folder(spec, "s3://bucket/work")
    assert folder.parent == tmp_path / ".cache" / "dskv"
    folder.chmod(0o750)
    with pytest.raises(dskv.InputError, match="other users can enter"):
        hosting.private_folder(spec, "s3://bucket/work")


@pytest.fixture
def keeper(written, tmp_path, monkeypatch):
    """Keeps stand-in jobs of a batch system that cannot be asked about them."""
    events, connected = [], set()

    class Job:
        def __init__(self, name):
            self.name = self.job_id = name

        async def start(self):
            events.append(f"+{self.name}")

        async def close(self):
            events.append(f"-{self.name}")

    @contextmanager
    def keep(keys):
        spec = read_cluster_file(written(SLURM.replace("slurm", "pbs") + keys))
        thread = queues.Keeper(spec, Job, connected.copy, tmp_path, tmp_path)
        thread.start()
        try:
            yield thread, events, connected
        finally:
            thread.stop()

    monkeypatch.setattr(queues, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr(queues, "LOST_SECONDS", 0.05)
    return keep


def test_a_job_whose_workers_left_is_replaced(keeper):
    with keeper("jobs: 2") as (thread, events, connected):
        connected.add("job1")
        until(lambda: thread.status() == "pbs jobs: 1 submitted, 1 working")
        connected.clear()
        until(lambda: "+job3" in events)
    assert events == ["+job1", "+job2", "-job1", "+job3", "-job2", "-job3"]


def test_a_job_gets_one_successor_before_its_time_is_up(keeper):
    with keeper("walltime: 00:00:01") as (thread, events, connected):
        connected.add("job1")
        until(lambda: "+job2" in events)
        connected.clear()
        until(lambda: thread.status() == "pbs jobs: 1 submitted")
    assert events == ["+job1", "+job2", "-job1", "-job2"]


def test_a_job_that_fails_to_start_is_noticed_without_asking_the_batch_system(keeper, written, tmp_path):
    script = job_script(written(SLURM.replace("slurm", "pbs") + "python: /absent/python"), tmp_path)
    with keeper("") as (thread, events, _):
        until(lambda: "+job1" in events)
        subprocess.run(["bash", "-c", script], capture_output=True)
        until(lambda: not thread.jobs)
        with pytest.raises(dskv.InputError, match="job job1 ended before its workers joined"):
            thread.status()
        thread.begin_work()  # Now one failure is not enough to give up on the work done so far.
        assert thread.status() == "pbs jobs: none"


def test_a_cluster_can_span_notebook_cells_and_close_slowly(written, tmp_path, monkeypatch):
    async def kill_slowly(process, kill=WorkerProcess.kill, **options):
        await kill(process, **options)
        raise TimeoutError

    monkeypatch.setattr(WorkerProcess, "kill", kill_slowly)
    running = dskv.cluster(Path(written("kind: local\nworkers: 1\nthreads: 2\nwork_dir: work")))
    client = running.start()
    try:
        assert active_client() is client
        assert list(client.nthreads().values()) == [2]
        assert setting("work_dir") == str(tmp_path / "work")
    finally:
        running.close()
    assert (client.status, setting("work_dir")) == ("closed", None)


@pytest.mark.parametrize("where", [[], ["--cluster", "local"]], ids=["threads", "local"])
def test_by_default_nothing_listens_beyond_loopback(where, tmp_path):
    command = [Path(sys.executable).with_name("dskv"), *scoring_job(tmp_path), "-o", tmp_path / "scores.txt"]
    seen = set()
    with background(tmp_path / "log", *command, *where, *(["--workers", 2] if where else [])) as process:
        while process.poll() is None:
            seen |= listening(process.pid)
            time.sleep(0.05)
    assert process.returncode == 0, (tmp_path / "log").read_text()
    if where:
        # The scheduler and its dashboard, and for each worker its port and its nanny.
        assert len(seen) >= 6
        assert hosts(seen) == {LOOPBACK}
    else:
        assert not seen
