"""`club --host`, against a real sshd on loopback."""

import getpass
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from club.base.waiting import wait_until

from support.faults import assert_tidy, served
from support.ports import reserve_port
from support.tools import needs_program


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def laptop(rig, make_rig, tmp_path):
    """It knows `rig`; `bare`, which has no club; and `off`, where nothing listens."""
    rig.in_process = False
    folder, port = tmp_path / "ssh", reserve_port()
    folder.mkdir()
    keys = ""
    for name, path in {
        "host": "",
        "rig": f"{Path(sys.executable).parent}:{rig.env['PATH']}",
        "bare": "/usr/bin:/bin",
    }.items():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        variables = shlex.join(f"{key}={value}" for key, value in (rig.env | {"PATH": path, "HOME": folder}).items())
        (folder / f"{name}.sh").write_text(f'exec env {variables} sh -c "$SSH_ORIGINAL_COMMAND"')
        keys += f'command="sh {folder / name}.sh" {(folder / f"{name}.pub").read_text()}'
    (folder / "keys").write_text(keys)
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/keys\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\nUsePAM yes"
    )
    (folder / "config").write_text(
        f"Host off\nPort {reserve_port()}\nHost *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {folder}/%n\nIdentitiesOnly yes\nBatchMode yes\n"
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {needs_program("ssh")} -F {folder}/config "$@"')
    (folder / "ssh").chmod(0o755)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    laptop = make_rig(tmp_path / "laptop")
    laptop.in_process = False  # ssh writes to the real standard output
    laptop.env["PATH"] = f"{folder}:{laptop.env['PATH']}"
    with subprocess.Popen([needs_program("/usr/sbin/sshd"), "-D", "-f", folder / "sshd"]) as sshd:
        try:
            assert wait_until(lambda: listens(port), 10)
            yield laptop
        finally:
            sshd.terminate()


def test_arguments_input_output_and_exit_codes_are_as_they_are_locally(rig, laptop):
    odd = 'it\'s "$HOME" `x` \\ é\n; *'
    for arguments, code in (
        (("show", "demo/mtp", "--set", f"reasoning_budget_message={odd}", "--json"), 0),
        (("show", "vllm/nope"), 2),
    ):
        assert laptop("--host", "rig", *arguments, code=code) == rig(*arguments, code=code)
    laptop.env["CLUB_HOST"] = "rig"
    assert laptop.switch("demo/mtp", port=rig.port).gates["fire"] == "pass"
    assert (served(rig), laptop.containers()) == ("tiny-mtp", [])
    (laptop.folder / "question").write_text("word " * 200)
    with (laptop.folder / "question").open() as question:
        asked = laptop.json("ask", "x" * 500, "--max-tokens", 2, stdin=question)
    assert asked.json["usage"]["prompt_tokens"] > 1500, "the question and the piped text, at a token a byte"
    left_open = laptop.start("ask", "Hello", "--max-tokens", 2, stdin=subprocess.PIPE)
    assert "< /dev/null" in left_open.stderr.readline()
    laptop.finish(left_open)
    ours, theirs = pty.openpty()
    laptop("show", "vllm/nope", code=2, stdin=theirs, stdout=theirs, stderr=theirs)
    assert b"\x1b[31m" in os.read(ours, 9999)
    os.close(ours), os.close(theirs)


def test_hosts_that_cannot_answer_and_status_of_several(laptop):
    codes = {"off": "unreachable_host", "bare": "no_remote_club"}
    for host, code in codes.items():
        assert laptop.json("--host", host, "list", code=1).error["code"] == code
    assert laptop.json("--host", "-oProxyCommand=x", "list", code=2).error["code"] == "usage"
    assert laptop.json("--host", "rig,off", "down", code=2).error["code"] == "usage"
    first, *others = laptop.json("--host", "rig", "--host=off,bare", "status", code=1).json["hosts"]
    assert (first["stacks"], {each["host"]: each["error"]["code"] for each in others}) == ([], codes)


@pytest.mark.parametrize("fault", ["ctrl-c", "dropped link"])
def test_ctrl_c_undoes_a_switch_and_a_dropped_link_does_not_harm_it(rig, daemon, laptop, fault):
    rig.switch("demo/mtp", served_names="old")
    process = laptop.start(
        "--host", "rig", *rig.switch_arguments("demo/mtp", served_names="new"), start_new_session=True
    )
    assert any("Stopped demo/mtp" in line for line in process.stderr)
    if fault == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        psutil.Process(process.pid).children()[0].kill()
    ran = laptop.finish(process, code=130 if fault == "ctrl-c" else 1)
    assert fault == "ctrl-c" or "The link to rig was lost" in ran.err
    assert wait_until(lambda: rig.json("status").json["switching"] is None, 60)
    assert_tidy(rig, daemon, "old" if fault == "ctrl-c" else "new")
