def test_the_tour_rolls_back_cleans_up_and_spares_the_users_stack(rig, daemon):
    rig.switch("demo/mtp")
    before = rig.containers()
    rig.write("config.yaml", "settings: {image: absent}")
    ran = rig.json("demo", env={"PORT": str(rig.port)})
    assert ran.json["docker"]
    assert set(ran.gates.values()) == {"pass"}
    assert "Rolled back: demo/mtp serves again" in ran.err
    assert "| PLAN: " in ran.err
    assert "noise" in ran.err
    assert rig.containers() == before
    assert daemon.containers("club.variant=demo/broken") == []


def test_without_docker_it_says_so_and_runs_the_engine_as_a_process(club, tiny_model):
    ran = club.json("demo")
    assert not ran.json["docker"]
    assert "No Docker engine answers" in ran.err
    assert set(ran.gates.values()) == {"pass"}
    assert [gate["name"] for gate in ran.json["broken_gates"] if gate["status"] == "fail"] == ["fire"]
