"""club, which sends itself a signal after its Nth change to a cluster.

Usage: signalled_club.py SIGNAL N ARGUMENTS. With UNPLUG for SIGNAL, it loses the API server instead.
"""

import itertools
import os
import signal
import sys

from club.cli.main import run
from club.cluster.api import Cluster

change = Cluster._change
changes = itertools.count(1)


def change_and_signal(cluster, method, resource, name, body, query, *rest):
    answer = change(cluster, method, resource, name, body, query, *rest)
    is_change = "dryRun" not in query and resource not in ("leases", "selfsubjectaccessreviews")
    if is_change and next(changes) == int(sys.argv[2]):
        if sys.argv[1] == "UNPLUG":
            cluster._configuration.refresh_api_key_hook = None  # it would put the address back
            cluster._configuration.host = "https://127.0.0.1:9"
        else:
            os.kill(os.getpid(), signal.Signals[sys.argv[1]])
    return answer


Cluster._change = change_and_signal
sys.exit(run("club", sys.argv[3:]))
