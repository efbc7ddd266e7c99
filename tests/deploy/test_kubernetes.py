"""The Helm chart on a real Kubernetes control plane with the Dask operator, all on loopback.

There is no kubelet, so pods stay pending. Their commands run here as plain processes instead.
"""

import base64
import hashlib
import importlib.util
import json
import os
import re
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from distributed import Security

import dskv
from tests.deploy import support
from tests.deploy.support import DEPLOY, LOOPBACK, background, hosts, listening, run, until

pytestmark = pytest.mark.deploy

CHART, NAMESPACE = DEPLOY / "helm" / "dskv", "speech"
CONTROLLERS = "deployment,replicaset,garbagecollector,serviceaccount"


def kubectl(*words, **options):
    return run("kubectl", f"--namespace={NAMESPACE}", *words, **options)


def get(kind, selector=""):
    items = json.loads(kubectl("get", kind, f"--selector={selector}", "--output=json").stdout)["items"]
    return {item["metadata"]["name"]: item for item in items}


def pods(cluster, component, count):
    selector = f"dask.org/cluster-name={cluster},dask.org/component={component}"
    return until(lambda: len(found := get("pods", selector)) == count and list(found.values()))


def start_api_server(folder, stack):
    etcd, peer, port = support.free_ports(3)
    clients, peers, token = f"http://{LOOPBACK}:{etcd}", f"http://{LOOPBACK}:{peer}", secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "accounts.key").write_text(Security.temporary().tls_client_key)
    etcd = f"""etcd --data-dir={folder}/etcd --unsafe-no-fsync --listen-client-urls={clients}
        --advertise-client-urls={clients} --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    server = f"""kube-apiserver --etcd-servers={clients} --bind-address={LOOPBACK} --secure-port={port}
        --advertise-address={LOOPBACK} --endpoint-reconciler-type=none --cert-dir={folder}/certs
        --token-auth-file={folder}/tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=https://{LOOPBACK}:{port} --service-account-key-file={folder}/accounts.key
        --service-account-signing-key-file={folder}/accounts.key"""
    cluster = {
        "server": f"https://{LOOPBACK}:{port}",
        "certificate-authority": f"{folder}/certs/apiserver.crt",
    }
    configuration = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(yaml.safe_dump(configuration))
    return [start(command, folder, stack) for command in (etcd, server)]


def start(command, folder, stack):
    return stack.enter_context(background(folder / f"{command.split()[0]}.log", *command.split()))


@pytest.fixture(scope="module")
def release(environment, local_run, tmp_path_factory):
    """Installs the chart as `demo`, and yields the command that would upgrade it."""
    support.require("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "kopf")
    folder = tmp_path_factory.mktemp("kubernetes")
    environment.setenv("KUBECONFIG", str(folder / "kubeconfig"))
    environment.setenv("KUBECACHEDIR", str(folder / "cache"))
    package = Path(importlib.util.find_spec("dask_kubernetes").origin).parent
    values = {
        "scheduler": {"host": LOOPBACK},
        "workers": {"threads": 1},
        "job": {"enabled": True, "args": [*local_run[0], "-o", "scores.txt"]},
        "jupyter": {"enabled": True},
    }
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    with ExitStack() as stack:
        daemons = start_api_server(folder, stack)
        until(lambda: kubectl("get", "--raw=/readyz", check=False).stdout == "ok")
        kubectl("create", "--filename", package / "operator/deployment/helm/dask-kubernetes-operator/crds")
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        kubectl("create", "namespace", NAMESPACE)
        # The API server then admits only pods that meet the strictest Pod Security Standard.
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        manager = f"""kube-controller-manager --kubeconfig={folder}/kubeconfig --bind-address={LOOPBACK}
            --secure-port=0 --leader-elect=false --controllers={CONTROLLERS}"""
        operator = "kopf run -m dask_kubernetes.operator.controller --all-namespaces --standalone"
        daemons += [start(command, folder, stack) for command in (manager, operator)]
        until(lambda: "default" in get("serviceaccounts"))
        helm = ["helm", "upgrade", "--install", "demo", CHART, "-n", NAMESPACE, "-f", folder / "values.yaml"]
        run(*helm)
        assert {host for daemon in daemons for host in hosts(listening(daemon.pid))} == {LOOPBACK}
        yield helm


class Containers:
    """Runs a pod's command as a process, with its variables, and its volumes as folders."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.processes = folder, stack, []
        self.port, self.dashboard = support.free_ports(2)

    def start(self, pod):
        (container,) = pod["spec"]["containers"]
        mounts = {each["mountPath"]: self.folder / each["name"] for each in container["volumeMounts"]}
        for volume in pod["spec"]["volumes"]:
            (self.folder / volume["name"]).mkdir(exist_ok=True)
        (secret,) = [each["secret"]["secretName"] for each in pod["spec"]["volumes"] if "secret" in each]
        for name, content in get("secrets")[secret]["data"].items():
            if not (file := self.folder / "tls" / name).exists():
                file.write_bytes(base64.b64decode(content))

        def mounted(value):
            return re.sub(f"^({'|'.join(mounts)})", lambda found: str(mounts[found[0]]), value)

        variables = {each["name"]: mounted(each["value"]) for each in container["env"] if "value" in each}
        from_kubelet = {"MEMORY_LIMIT": str(8 << 30), "POD_IP": LOOPBACK}
        variables |= {
            each["name"]: from_kubelet[each["name"]] for each in container["env"] if "valueFrom" in each
        }
        address = re.sub(r"//.*", f"//{LOOPBACK}:{self.port}", variables["DASK_SCHEDULER_ADDRESS"])
        variables["DASK_SCHEDULER_ADDRESS"] = address
        ports = {"8786": str(self.port), f"{LOOPBACK}:8787": f"{LOOPBACK}:{self.dashboard}"}
        words = [
            re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], ports.get(word, word))
            for word in container["command"]
        ]
        log = self.folder / f"{pod['metadata']['name']}.log"
        options = {
            "env": variables | {"PATH": support.PATH, "PYTHONPATH": str(support.ROOT)},
            "cwd": mounted(container["workingDir"]),
        }
        self.processes.append(self.stack.enter_context(background(log, *words, **options)))
        return self.processes[-1], log


@pytest.fixture(scope="module")
def containers(release, tmp_path_factory):
    with ExitStack() as stack:
        running = Containers(tmp_path_factory.mktemp("pods"), stack)
        for pod in pods("demo", "scheduler", 1) + pods("demo", "worker", 2):
            running.start(pod)
        yield running


@pytest.mark.parametrize("cluster", ["demo", "demo-job"])
def test_the_operator_makes_the_deployments_and_the_service(release, cluster):
    (scheduler,), workers = pods(cluster, "scheduler", 1), pods(cluster, "worker", 2)
    deployments = get("deployments", f"dask.org/cluster-name={cluster}")
    assert sorted(re.sub(r"-worker-\w+$", "-worker", name) for name in deployments) == [
        f"{cluster}-default-worker",
        f"{cluster}-default-worker",
        f"{cluster}-scheduler",
    ]
    service = get("services")[f"{cluster}-scheduler"]["spec"]
    assert (service["type"], [port["port"] for port in service["ports"]]) == ("ClusterIP", [8786])
    assert service["selector"].items() <= scheduler["metadata"]["labels"].items()
    for worker in workers:
        (container,) = worker["spec"]["containers"]
        addresses = [each["value"] for each in container["env"] if each["name"] == "DASK_SCHEDULER_ADDRESS"]
        assert addresses == [f"tls://{cluster}-scheduler.{NAMESPACE}.svc:8786"]
        assert container["resources"]["limits"] == {"memory": "8Gi"}


def test_every_pod_has_the_storage_and_is_behind_the_network_policy(release):
    everything = until(lambda: len(found := get("pods")) == 8 and found)
    assert "demo-job-runner" in everything
    assert any(name.startswith("demo-jupyter") for name in everything)
    assert get("pvc")["demo-data"]["spec"]["accessModes"] == ["ReadWriteMany"]
    policy = get("networkpolicies")["demo"]["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    for pod in everything.values():
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert {"name": "data", "persistentVolumeClaim": {"claimName": "demo-data"}} in pod["spec"]["volumes"]


def test_an_upgrade_keeps_the_secrets(release):
    def contents():
        return {name: each["data"] for name, each in get("secrets", "app.kubernetes.io/name=dskv").items()}

    before = contents()
    run(*release)
    assert contents() == before
    assert before.keys() == {"demo-tls", "demo-jupyter"}


def test_the_charts_commands_score_as_a_local_run_does(containers, local_run):
    runner, log = containers.start(pods("demo-job", "job-runner", 1)[0])
    assert runner.wait(90) == 0, log.read_text()
    assert (containers.folder / "data" / "scores.txt").read_bytes() == local_run[1]
    sockets = {socket for each in containers.processes[:3] for socket in listening(each.pid)}
    token = hashlib.sha256((containers.folder / "tls" / "tls.key").read_bytes()).hexdigest()
    support.assert_private(sockets, f"http://{LOOPBACK}:{containers.dashboard}/{token}/status")


def test_a_cluster_file_adds_workers_joins_and_tidies_up(containers, local_run, tmp_path, monkeypatch):
    # Forwarding a port needs a kubelet, so that one kubectl command is a stand-in.
    (tmp_path / "kubectl").write_text(f"""#!/bin/sh
case "$*" in *"port-forward --address={LOOPBACK} deployment/demo-scheduler :8786 :8787")
    echo "Forwarding from {LOOPBACK}:{containers.port} -> 8786"
    echo "Forwarding from {LOOPBACK}:{containers.dashboard} -> 8787"
    exec sleep 600
esac
exec {shutil.which("kubectl")} "$@"
""")
    (tmp_path / "kubectl").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    content = {"kind": "kubernetes", "name": "demo", "namespace": NAMESPACE, "work_dir": "work"}
    path, log = tmp_path / "cluster.yaml", tmp_path / "log"
    path.write_text(yaml.safe_dump(content | {"extra_workers": 1, "min_workers": 3}))
    standing = {pod["metadata"]["name"] for pod in pods("demo", "worker", 2)}
    with background(log, "dskv", *local_run[0], "-o", tmp_path / "scores.txt", "--cluster", path) as process:
        until(lambda: "waiting for the scheduler: pods: 1 pending" in log.read_text())
        scheduler = pods("demo", "scheduler", 1)[0]["metadata"]["name"]
        running = '--patch={"status": {"phase": "Running"}}'
        kubectl("patch", "pod", scheduler, "--subresource=status", "--type=merge", running)
        until(lambda: "waiting for workers, 2 of 3 joined: pods: 3 pending" in log.read_text())
        link = Path(re.search(r"link is in (.*)", log.read_text())[1]).read_text().strip()
        support.assert_private({(LOOPBACK, containers.port)}, link)
        (extra,) = [pod for pod in pods("demo", "worker", 3) if pod["metadata"]["name"] not in standing]
        assert extra["metadata"]["labels"]["app.kubernetes.io/instance"] == "demo"
        containers.start(extra)
        assert process.wait(60) == 0, log.read_text()
    assert (tmp_path / "scores.txt").read_bytes() == local_run[1]
    assert {pod["metadata"]["name"] for pod in pods("demo", "worker", 2)} == standing


def test_a_release_that_is_not_installed_is_named(release, tmp_path):
    (tmp_path / "cluster.yaml").write_text("kind: kubernetes\nname: absent\nwork_dir: work\n")
    with pytest.raises(dskv.InputError, match=r'"absent" not found.*chart is installed'):
        dskv.cluster(tmp_path / "cluster.yaml").start()


def test_the_chart_needs_no_shared_folder(environment):
    run("helm", "lint", "--strict", CHART)
    template = ["helm", "template", "demo", CHART, "--set=storage.enabled=false"]
    assert "WORK_DIR" not in run(*template).stdout
    assert 'WORK_DIR, value: "/data/work"}' in run(*template[:-1]).stdout
    rendered = run(*template, "--set=workDir=s3://bucket/work,tls.existingSecret=own").stdout
    assert 'WORK_DIR, value: "s3://bucket/work"}' in rendered
    assert sorted(each["kind"] for each in yaml.safe_load_all(rendered)) == ["DaskCluster", "NetworkPolicy"]
