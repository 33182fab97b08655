"""A home as release 385bf3d left it when `club tune` was killed, and what it stored in a cluster.

Only paths, the port and the home's label were replaced. `expected/` holds what that release's commands printed.
"""

import fcntl
import json
import os
from dataclasses import asdict
from types import SimpleNamespace

import msgspec
import pytest

from club.base import stored
from club.cluster.names import REVISION_ANNOTATION
from club.cluster.revision import read_revisions
from club.cluster.state import State as ClusterState
from club.commands.speed import tune
from club.fit.history import History
from club.pull.ledger import Ledger
from club.stacks.gateways import running_gateways
from club.stacks.inputs import Inputs

from support.tools import ROOT, assert_holds

RELEASE = ROOT / "tests" / "releases" / "385bf3d"
CURRENT = "club-my-own-dabf93"
PREVIOUS = "club-my-own-4df305"
PASSWORD = "example-password"


def read_json(path):
    return json.loads(path.read_text())


def without_password(data):
    return json.loads(json.dumps(data).replace(PASSWORD, "(hidden)"))


@pytest.fixture
def home(memory, tmp_path, monkeypatch):
    """The folder, with the weights that were downloaded, and both stacks stopped."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    values = {"@HOME@": tmp_path, "@PORT@": memory.port, "@LABEL@": memory.home.label}
    for path in filter(lambda path: path.is_file(), RELEASE.rglob("*")):
        content = path.read_bytes()
        for placeholder, value in values.items():
            content = content.replace(placeholder.encode(), str(value).encode())
        target = tmp_path / path.relative_to(RELEASE)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    [(name, stamp)] = read_json(tmp_path / "state/downloads.json")["files"].items()
    size, changed_ns = map(int, stamp.split())
    weights = tmp_path / name
    weights.parent.mkdir(parents=True)
    weights.write_bytes(memory.weights.read_bytes().ljust(size, b"\0"))
    os.utime(weights, ns=(changed_ns, changed_ns))
    for key in (PREVIOUS, CURRENT):
        memory.runtime.create(None, tmp_path / "state/stacks" / key / "compose.yaml", {}, ())
    for container in memory.runtime.containers():
        memory.runtime.start(container)
        memory.runtime.stop(container, 0)
    return tmp_path


def test_its_killed_trial_is_undone_and_its_stacks_are_kept(home, memory):
    assert memory.club.status().interrupted == "my/own"
    memory.club.rollback()
    [stack] = memory.club.status().stacks
    [then] = without_password(read_json(home / "expected/status.json")["stacks"])
    for key in ("variant", "url", "state", "previous", "container", "gates", "overrides", "model", "context"):
        assert_holds(asdict(stack)[key], then[key])
    memory.club.rollback()
    assert memory.served() == "first"


def test_its_settings_variants_and_default_hold(home, memory):
    own = memory.club.show("my/own").settings
    assert (own["port"].value, own["batch"].value) == (memory.port, 1024)
    resolved = memory.club._context.resolver().resolve("my/own")
    assert dict(resolved.settings.env) == {"HTTPS_PROXY": f"http://me:{PASSWORD}@proxy.example:3128"}
    added = memory.club.show("my/added")
    assert (added.gates, added.settings["context"].value) == (("serves", "gpu", "parse", "fire"), 8192)
    assert memory.club._context.environment().pins == ["llamacpp/mtp"]


def test_its_history_is_shown_without_the_password_that_it_stored(home, memory):
    then = without_password(read_json(home / "expected/history.json"))
    now = memory.club.history(days=100_000)
    assert_holds(now.events, then["events"])
    assert_holds(now.usage, then["usage"])


def test_what_it_learnt_from_boots_still_applies(home, memory):
    resolved = memory.club._context.resolver().resolve("my/own")
    history = History.load(memory.home)
    assert history.correction_mib(resolved) == 321
    assert history.fill(resolved).tokens == 481
    assert history.usual_boot_s("my/own") == 1.1


def test_its_measurements_open(home, memory):
    [path] = home.glob("state/speed/*.json")
    [run] = memory.club.saved_speeds().runs
    assert_holds(msgspec.to_builtins(run), read_json(path))
    unfinished = stored.load_if_possible(home / "state/tune.json", tune._Progress)
    assert_holds(msgspec.to_builtins(unfinished), read_json(home / "state/tune.json"))
    report = json.loads(json.dumps(memory.club.bench_report(home / "run").data()))
    assert_holds({"ok": True, **report}, read_json(home / "expected/report.json"))


def test_its_records_of_files_hold(home, memory):
    assert Ledger.load(memory.home).intact_entries() == {home / "data/club/models/tiny/tiny.gguf"}
    folder = home / "state/stacks" / CURRENT
    assert_holds(msgspec.to_builtins(Inputs.load(folder)), read_json(folder / "inputs.json"))


def test_its_running_gateway_is_found(home, memory):
    [path] = home.glob("state/gateways/*.json")
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert_holds(msgspec.to_builtins(running_gateways(memory.home)), [read_json(path)])


def test_its_records_in_a_cluster_open(home):
    deployments = read_json(home / "cluster/deployments.json")
    config_map = read_json(home / "cluster/club-state.json")
    cluster = SimpleNamespace(read_list=lambda *_, **__: {"items": deployments}, get_ours=lambda *_: config_map)
    revisions = read_revisions(cluster)
    records = [json.loads(each["metadata"]["annotations"][REVISION_ANNOTATION]) for each in deployments]
    assert_holds(msgspec.to_builtins(list(revisions.values())), records)
    state = ClusterState.load(cluster, revisions)
    assert_holds(msgspec.to_builtins(state), json.loads(config_map["data"]["state.json"]))
