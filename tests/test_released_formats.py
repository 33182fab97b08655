"""Files and container labels as release 0.1.0 wrote them. In releases/, only paths, the port and the home differ."""

import json

import yaml

from club.base.waiting import wait_until
from club.engines.client import Client
from club.rig.compose import Compose

from support import current_engine
from support.faults import served
from support.tools import CACHE, ROOT, assert_holds

RELEASE = ROOT / "tests" / "releases" / "0.1.0"


def install(club):
    folder = club.home.state.parent
    values = {"@HOME@": folder, "@CACHE@": CACHE, "@PORT@": club.port, "@LABEL@": club.home.label}
    for path in filter(lambda path: path.is_file(), RELEASE.rglob("*")):
        text = path.read_text()
        for placeholder, value in values.items():
            text = text.replace(placeholder, str(value))
        target = folder / path.relative_to(RELEASE)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
    return folder


def test_its_stacks_are_seen_kept_and_rolled_back(rig, daemon, current_compose):
    current_engine.use_demo_image(rig)  # its stacks run that one
    install(rig)
    for file in sorted(rig.home.state.glob("stacks/*/compose.yaml")):
        daemon.create(Compose.find(current_compose), file, {}, ())
    [own] = [container for container in rig.containers() if container.labels["club.variant"] == "my/own"]
    daemon.start(own)
    assert wait_until(Client(rig.url).is_healthy, 30)

    [stack] = rig.json("status").json["stacks"]
    assert (stack["variant"], stack["state"], stack["previous"]) == ("my/own", "serving", ["demo/mtp"])
    assert rig.json("switch", "my/own").json["changed"] is False
    assert rig.json("ask", "Hi", "--grammar", "word").json["reasoning"].startswith("WORD: ")
    assert set(rig.json("rollback").gates.values()) == {"pass"}
    assert served(rig) == "tiny-mtp"


def test_a_users_variant_and_template_see_the_same_names(club):
    install(club)
    [then] = club.home.state.glob("stacks/club-my-own-*/compose.yaml")
    expected = yaml.safe_load(then.read_text())["services"]["engine"]
    del expected["labels"]
    assert yaml.safe_load(club("render", "my/own").out)["services"]["engine"] == expected


def test_a_benchmark_folder_gives_the_same_report(club):
    folder = install(club)
    assert_holds(club.json("bench", "report", folder / "run").json, json.loads((folder / "report.json").read_text()))
