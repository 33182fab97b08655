"""club on the test cluster, in a namespace of its own."""

import json
import secrets
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

from club.base.waiting import wait_until

from support.cli import Cli, sets
from support.tools import STANDINS


class ClusterCli(Cli):
    def __init__(self, folder, cluster, namespace=None):
        super().__init__(folder)
        self.cluster = cluster
        self.prefix = cluster.inside()
        self.env = {name: value for name, value in self.env.items() if "proxy" not in name.lower()}
        self.env["KUBECONFIG"] = cluster.env["KUBECONFIG"]
        self.namespace = namespace or f"test-{secrets.token_hex(4)}"
        self.kube = ("--kube", f"test/{self.namespace}")
        if namespace is None:
            cluster.kubectl("create", "namespace", self.namespace)
            assert wait_until(lambda: bool(self.items("serviceaccounts")), 30)

    def switch_arguments(self, name, *flags, **settings):
        """The demo engine on one card, which answers as the model `name`."""
        return ["switch", "demo/mtp", *self.kube, *flags, *sets(**{"gpu": "auto", "served_names": name, **settings})]

    def there(self, *arguments, **options):
        return self.json(*arguments, *self.kube, **options)

    def signalled(self, signal, changes, *arguments):
        return self.start(STANDINS / "signalled_club.py", signal, changes, *arguments, program="python")

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def items(self, *arguments):
        return self.cluster.items("-n", self.namespace, *arguments)

    def pods(self):
        return [pod for pod in self.items("pods") if "deletionTimestamp" not in pod["metadata"]]

    def pod_names(self):
        return {pod["metadata"]["name"] for pod in self.pods()}

    def serving(self):
        """The model and the number of its pods, where all is settled."""
        status = self.there("status").json
        [stack] = status["stacks"]
        assert (stack["state"], status["interrupted"]) == ("serving", None)
        assert len(self.pods()) == len(stack["pods"]) == stack["replicas"]
        return stack["model"], stack["replicas"]

    @property
    def service_url(self):
        [service] = self.items("services")
        return f"http://{service['spec']['clusterIP']}:{service['spec']['ports'][0]['port']}"

    @contextmanager
    def polled(self, node="rig2"):
        """Once the block has ended, the counter holds who answered a client of the Service, and each failure."""
        command = [*self.cluster.inside(node), sys.executable, "-I", STANDINS / "polling_client.py", self.service_url]
        answers = Counter()
        with subprocess.Popen(command, env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            yield answers
            answers.update(json.loads(client.communicate()[0]))

    def answers(self, seconds=3):
        with self.polled() as answers:
            wait_until(lambda: False, seconds)
        return set(answers)

    def remove(self):
        self.end_processes()
        self.kubectl("delete", "deployments,pods", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--now")
        self.cluster.kubectl("delete", "namespace", self.namespace, "--wait=false")
