"""club, which sends itself a signal after its Nth change to a cluster.

Usage: signalled_club.py SIGNAL N ARGUMENTS. With UNPLUG for SIGNAL, it loses the API server; with REPLUG, for 10 s.
"""

import itertools
import os
import signal
import sys
import threading

from club.cli.main import run
from club.cluster.api import Cluster

change = Cluster._change
changes = itertools.count(1)


def unplug(configuration):
    reload_address = configuration.refresh_api_key_hook
    configuration.refresh_api_key_hook = None
    configuration.host = "https://127.0.0.1:9"
    if sys.argv[1] == "REPLUG":
        threading.Timer(10, reload_address, [configuration]).start()


def change_and_signal(cluster, method, resource, name, body, query, *rest):
    answer = change(cluster, method, resource, name, body, query, *rest)
    is_change = "dryRun" not in query and resource not in ("leases", "selfsubjectaccessreviews")
    if is_change and next(changes) == int(sys.argv[2]):
        if sys.argv[1].endswith("PLUG"):
            unplug(cluster._configuration)
        else:
            os.kill(os.getpid(), signal.Signals[sys.argv[1]])
    return answer


Cluster._change = change_and_signal
sys.exit(run("club", sys.argv[3:]))
