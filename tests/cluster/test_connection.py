"""--kube, where there is no cluster to be had."""

import json

import pytest

from support.ports import reserve_port
from support.servers import answering

EKS = "arn:aws:eks:eu-west-1:1:cluster/home"


def write_config(club, url):
    contexts = [{"name": name, "context": {"cluster": "c", "user": "u", "namespace": "own"}} for name in ("home", EKS)]
    clusters = [{"name": "c", "cluster": {"server": url}}]
    users = [{"name": "u", "user": {"token": "sesame"}}]
    config = {"contexts": contexts, "clusters": clusters, "users": users, "current-context": "home"}
    club.env["KUBECONFIG"] = str(club.write("kubeconfig", json.dumps(config)))


@pytest.mark.parametrize(
    ("typed", "namespace"), [("home", "own"), ("home/llm", "llm"), (EKS, "own"), (f"{EKS}/a", "a")]
)
def test_the_namespace_and_expired_credentials(club, typed, namespace):
    paths = []
    with answering(lambda handler, _: paths.append(handler.path) or (401, {"message": "Unauthorized"})) as url:
        write_config(club, url)
        assert "Renew the credentials" in club.json("status", "--kube", typed, code=1).said
    assert f"/namespaces/{namespace}/" in paths[0]


def test_a_cluster_that_does_not_answer_is_a_refusal(club):
    write_config(club, f"https://127.0.0.1:{reserve_port()}")
    ran = club.json("switch", "--down", "--kube", "home", code=3)
    assert (ran.error["code"], "refused" in ran.said) == ("cluster_unreachable", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("status", "--kube", "hoem"), "Did you mean home?"),
        (("status", "--kube", ""), "no context"),
        (("status", "--kube", "home/A B"), "not a namespace"),
        (("switch", "demo/mtp", "--kube", "home", "--no-wait"), "--no-wait does not go with --kube"),
        (("switch", "demo/mtp", "--kube", "home", "--set", "namespace=llm"), "Use --kube home/llm."),
        (("down", "demo/mtp", "--kube", "home"), "does not go with --kube"),
        (("verify", "--kube", "home", "--url", "localhost"), "--url does not go with --kube"),
    ],
)
def test_bad_usage(club, arguments, words):
    write_config(club, f"https://127.0.0.1:{reserve_port()}")
    assert words in club.json(*arguments, code=2).said


@pytest.mark.parametrize("text", [None, "", "users: [token: sesame", "just words", "contexts: 3", b"\xff\x00\xfe"])
def test_a_kubeconfig_that_cannot_be_used(club, text):
    club.env["KUBECONFIG"] = str(club.folder / "absent" if text is None else club.write("kubeconfig", text))
    ran = club.json("status", "--kube", "home", code=2)
    assert (ran.error["code"], "sesame" in ran.out) == ("bad_kubeconfig", False)
