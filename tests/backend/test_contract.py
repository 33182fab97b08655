"""What every backend promises, through the command line: on real Docker, and on a real cluster."""

import pytest

NO_FIRE = "--reasoning off"


class OnDocker:
    def __init__(self, request):
        self.club = request.getfixturevalue("rig")
        self.flags = ()

    def switch(self, model, *flags, **options):
        return self.club.switch("demo/mtp", *flags, served_names=model, **options)


class OnCluster:
    def __init__(self, request):
        self.club = request.getfixturevalue("laptop")
        self.flags = self.club.kube

    def switch(self, model, *flags, **options):
        return self.club.switch(model, *flags, **options)


@pytest.mark.parametrize("backend", [OnDocker, pytest.param(OnCluster, marks=pytest.mark.kubernetes)])
def test_the_life_of_a_stack(request, daemon, backend):
    place = backend(request)

    def run(*arguments, **options):
        return place.club.json(*arguments, *place.flags, **options)

    def serving():
        return [stack["model"] for stack in run("status").json["stacks"] if stack["state"] == "serving"]

    assert run("rollback", code=3).error["code"] == "no_previous"
    first = place.switch("first")
    assert first.json["changed"]
    assert set(first.gates.values()) == {"pass"}
    assert not place.switch("first").json["changed"]
    assert place.switch("second", "--dry-run").json["replaced"] == ["demo/mtp"]

    failed = place.switch("bad", extra_args=NO_FIRE, code=4)
    assert failed.error["message"].startswith('demo/mtp failed. Gate "fire" failed.')
    assert failed.json["serving"] == ["demo/mtp"]
    assert serving() == ["first"]

    place.switch("second")
    assert serving() == ["second"]
    run("rollback")
    assert serving() == ["first"]
    assert run("verify", "--gates", "serves,parse").gates == {"serves": "pass", "parse": "pass"}
    assert len(place.club("logs", "--tail", 2, *place.flags).out.splitlines()) == 2

    place.club.env["FORCE"] = "1"
    assert place.switch("first", "--dry-run").json["changed"]
    assert run("down").json["stopped"] == ["demo/mtp"]
    assert serving() == []
    outcomes = [(event["action"], event["outcome"]) for event in place.club.json("history").json["events"]]
    assert outcomes[:4] == [("down", "ok"), ("rollback", "ok"), ("switch", "ok"), ("switch", "rolled_back")]
