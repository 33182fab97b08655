"""The processes of a two-node Kubernetes. It runs as the first process of new network, mount and PID namespaces.

Nothing in them has a route to the outside, and all of it ends with this process.
Usage: cluster_processes.py FOLDER [NODE]. FOLDER holds what support.cluster wrote.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

CONTROL_PLANE = "10.77.0.1"
NODES = {"rig1": 11, "rig2": 12}  # the last byte of its address, and the third of its pods' addresses
# kubelet sets these for the whole machine when it starts.
_KERNEL_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def run(line):
    subprocess.run(line.split(), check=True)


def start(program, **flags):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with Path(f"{program}.log").open("w") as log:
        subprocess.Popen([program, *arguments], stdout=log, stderr=log)


def retry(line):
    while subprocess.run(line.split(), capture_output=True).returncode:
        time.sleep(0.3)


def control_plane(folder):
    run("mount -t tmpfs tmpfs /run")
    for setting in (Path("/proc/sys", name) for name in _KERNEL_SETTINGS):
        if setting.exists():
            Path("/run", setting.name).write_text(setting.read_text())
            run(f"mount --bind /run/{setting.name} {setting}")
    run("ip link set lo up")
    run("ip link add name switch up type bridge")
    run(f"ip address add {CONTROL_PLANE}/24 dev switch")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    run("openssl genrsa -out accounts.key 2048")
    start("etcd", data_dir="/run/etcd")
    start(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        advertise_address=CONTROL_PLANE,
        cert_dir="certificates",
        token_auth_file="tokens.csv",
        authorization_mode="RBAC",
        audit_policy_file="audit-policy.json",
        audit_log_path="audit.log",
        service_cluster_ip_range="10.78.0.0/24",
        service_account_issuer="tests",
        service_account_key_file="accounts.key",
        service_account_signing_key_file="accounts.key",
        kubelet_preferred_address_types="InternalIP",
    )
    retry("kubectl get --raw /readyz")
    alone = {"kubeconfig": folder / "kubeconfig", "leader_elect": "false", "secure_port": 0}
    start("kube-controller-manager", **alone, node_monitor_grace_period="20s", kube_api_qps=100)
    start("kube-scheduler", **alone)
    for name, number in NODES.items():
        run(f"ip netns add {name}")
        run(f"ip link add name {name} up master switch type veth peer name eth0 netns {name}")
        run(f"ip route add 10.79.{number}.0/24 via 10.77.0.{number}")
        inside = ["nsenter", f"--net=/run/netns/{name}", "unshare", "--mount"]
        subprocess.Popen([*inside, sys.executable, "-I", __file__, folder, name])


def node(folder, name):
    number = NODES[name]
    own = folder / name
    (own / "networks").mkdir(parents=True)
    os.chdir(own)
    for shared in ("/run", "/var/log", "/var/lib", "/var/cache"):
        run(f"mount -t tmpfs tmpfs {shared}")
    run("ip link set lo up")
    run("ip link set eth0 up")
    run(f"ip address add 10.77.0.{number}/24 dev eth0")
    run(f"ip route add default via {CONTROL_PLANE}")
    addresses = {"type": "host-local", "subnet": f"10.79.{number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "isGateway": True, "ipam": addresses}
    Path("networks/pods.conf").write_text(json.dumps(network))
    Path("containerd.toml").write_text(
        f"""version = 2
        root = "{own}/containerd"
        [plugins."io.containerd.grpc.v1.cri"]
        restrict_oom_score_adj = true
        sandbox_image = "docker.io/library/{os.environ["PAUSE_IMAGE"]}"
        cni.bin_dir = "{os.environ["CNI_PLUGINS"]}"
        cni.conf_dir = "{own}/networks"
        """
    )
    start("containerd", config="containerd.toml")
    retry("ctr version")
    run(f"ctr --namespace k8s.io images import {folder}/images.tar")
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
    }
    Path("kubelet.json").write_text(json.dumps(kubelet))
    identity = {"kubeconfig": folder / "kubeconfig", "hostname_override": name}
    start("kubelet", **identity, config="kubelet.json", node_ip=f"10.77.0.{number}")
    leave_conntrack_alone = {
        "conntrack_max_per_core": 0,
        "conntrack_tcp_timeout_established": 0,
        "conntrack_tcp_timeout_close_wait": 0,
    }
    start("kube-proxy", **identity, **leave_conntrack_alone, masquerade_all="true", oom_score_adj=0)


if __name__ == "__main__":
    assert sys.argv[2:] or os.getpid() == 1, "this changes the network and the mounts, so it needs its own namespaces"
    os.chdir(sys.argv[1])
    if sys.argv[2:]:
        node(Path.cwd(), sys.argv[2])
    else:
        control_plane(Path.cwd())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps what the containers leave behind
    while True:
        signal.pause()
