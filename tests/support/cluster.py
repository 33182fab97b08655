"""A real Kubernetes with two nodes, each of which offers one card. Commands reach it by entering its network."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from club.base.waiting import wait_until
from club.pull.demo import images

from support import cluster_processes
from support.cluster_processes import CONTROL_PLANE, NODES
from support.tools import installed, needs_program, unavailable

PROGRAMS = images.Recipe(
    "kubernetes:1.34",
    ["kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd", "cni-plugins"],
    "Kubernetes",
    (),
    (),
)
TOOLS_IMAGE = "club-test-tools:1"  # holds each pod's namespaces, and downloads weights
_TOOLS = ("sh", "sleep", "curl", "flock", "mkdir", "mv", "rm", "sha256sum")
_CARD = "nvidia.com/gpu"


class Cluster:
    """Its kubeconfig has the contexts `test`, for an administrator, and `guest`, for a user without any rights."""

    def __init__(self, folder, first_pid, env):
        self.folder = folder
        self.env = env
        self._pid = first_pid

    def inside(self, node=None):
        """Goes in front of a command. A Service's address works only on a node."""
        network = f"/proc/{self._pid}/root/run/netns/{node}" if node else f"/proc/{self._pid}/ns/net"
        return ["nsenter", f"--net={network}"]

    def kubectl(self, *arguments, given=None, check=True):
        ran = subprocess.run(
            [*self.inside(), "kubectl", *map(str, arguments)], input=given, env=self.env, text=True, capture_output=True
        )
        assert not (check and ran.returncode), ran.stderr
        return ran.stdout

    def items(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json", check=False) or '{"items": []}')["items"]

    def ready_nodes(self):
        return {
            node["metadata"]["name"]
            for node in self.items("nodes")
            if not node["spec"].get("taints")
            and any((each["type"], each["status"]) == ("Ready", "True") for each in node["status"]["conditions"])
        }

    @contextmanager
    def cut_off(self, node):
        subprocess.run([*self.inside(), "ip", "link", "set", node, "down"], check=True)
        try:
            yield
        finally:
            subprocess.run([*self.inside(), "ip", "link", "set", node, "up"], check=True)
            assert wait_until(lambda: node in self.ready_nodes(), 120)

    def calls_by_club(self):
        """So far, as the API server's audit log has them."""
        entries = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        return [entry for entry in entries if entry.get("userAgent", "").startswith("club/")]


@contextmanager
def running_cluster(folder, daemon):
    if os.geteuid():
        unavailable("a cluster needs root")
    for program in ("containerd", "ctr", "ip", "iptables", "nsenter", "openssl", "unshare"):
        needs_program(program)
    programs = installed(PROGRAMS)
    _make_tools_image(programs, daemon)
    subprocess.run(["docker", "save", "-o", folder / "images.tar", images.ENGINE.image, TOOLS_IMAGE], check=True)
    _write_access_files(folder)
    env = {
        "PATH": f"{programs}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(folder),
        "KUBECONFIG": str(folder / "kubeconfig"),
        "PAUSE_IMAGE": TOOLS_IMAGE,
        "CNI_PLUGINS": str(next(programs.glob("**/host-local")).parent),
    }
    namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    cgroups = _cgroups()
    with subprocess.Popen([*namespaces, sys.executable, "-I", cluster_processes.__file__, folder], env=env) as process:
        assert wait_until(lambda: bool(psutil.Process(process.pid).children()), 10)
        [first] = psutil.Process(process.pid).children()
        try:
            cluster = Cluster(folder, first.pid, env)
            assert wait_until(lambda: cluster.ready_nodes() == set(NODES), 240), f"see the logs in {folder}"
            card = json.dumps({"status": {"capacity": {_CARD: "1"}, "allocatable": {_CARD: "1"}}})
            for node in NODES:
                cluster.kubectl("patch", "node", node, "--subresource=status", "-p", card)
            yield cluster
        finally:
            first.kill()
            process.wait()
            (folder / "images.tar").unlink()
            for node in NODES:
                shutil.rmtree(folder / node / "containerd", ignore_errors=True)
            for cgroup in sorted(_cgroups() - cgroups, reverse=True):
                with suppress(OSError):
                    cgroup.rmdir()


def _cgroups():
    tops = [*Path("/sys/fs/cgroup").glob("k8s.io"), *Path("/sys/fs/cgroup").glob("*/k8s.io")]
    return {folder for top in tops for folder in top.glob("**")}


def _make_tools_image(prefix, daemon):
    """From this machine's own programs, with their libraries."""
    if daemon.image(TOOLS_IMAGE):
        return
    programs = {f"bin/{name}": Path(needs_program(name)).resolve() for name in _TOOLS}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    libraries = {path[1:]: Path(path).resolve() for path in re.findall(r"(/\S+) \(0x", linked)}
    recipe = images.Recipe(TOOLS_IMAGE, (), "", (), ("ENV LD_LIBRARY_PATH=", 'ENTRYPOINT ["/bin/sleep", "infinity"]'))
    images.pack(prefix.parent, recipe, daemon, programs | libraries)


def _write_access_files(folder):
    tokens = {"test": secrets.token_hex(), "guest": secrets.token_hex()}
    (folder / "tokens.csv").write_text(f"{tokens['test']},test,1,system:masters\n{tokens['guest']},guest,2\n")
    server = {
        "server": f"https://{CONTROL_PLANE}:6443",
        "certificate-authority": str(folder / "certificates" / "apiserver.crt"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
        "contexts": [{"name": name, "context": {"cluster": "test", "user": name}} for name in tokens],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{"level": "Metadata", "users": ["test"]}],
    }
    (folder / "audit-policy.json").write_text(json.dumps(policy))
