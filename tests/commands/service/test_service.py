"""`club service`. The gateway is real, and so are the checks of its unit; the running systemd is a stand-in."""

import socket
import stat
import subprocess
from pathlib import Path

import pytest
import requests

from club import Club
from club.commands.service.unit import assignment
from club.errors import BadInput, ClubError

from support.tools import needs_program
from support.user_systemd import user_systemd

KEY = "k3y-0f-the-gateway"


@pytest.fixture
def home(club, tmp_path):
    with user_systemd(club, tmp_path / "user") as home:
        yield home


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if not path.is_dir())


def status_with(club, key):
    return requests.get(f"{club.url}/v1/models", headers={"Authorization": f"Bearer {key}"}, timeout=30).status_code


def test_it_is_installed_with_its_key_changed_and_removed(club, home, monkeypatch):
    installed = club.json("service", "install", "--port", club.port, "--on-demand", "--api-key", KEY)
    unit = Path(installed.json["unit"])
    key_file = Path(installed.json["key_file"])
    assert installed.json | {"active": True, "starts_at_boot": True, "url": club.url} == installed.json
    assert [status_with(club, key) for key in (KEY, "wrong")] == [200, 401]
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert KEY not in installed.out + unit.read_text()
    assert "--on-demand" in unit.read_text()
    checked = subprocess.run([needs_program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")

    # Options with which the gateway does not come up: the earlier service returns, with its key.
    before = unit.read_text()
    for name, value in club.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    with pytest.raises(ClubError, match="restart` failed"):
        Club().service_install(port=club.port, api_key="an0ther-key", options=["--no-such-flag"])
    assert unit.read_text() == before
    assert status_with(club, KEY) == 200
    assert f"serves at {club.url}. It starts at boot." in club("service", "status").out

    assert club.json("service", "remove").json["active"] is False
    assert files_in(home / ".config") == []
    assert not key_file.exists()
    assert not (home / "linger").exists()
    with pytest.raises(requests.ConnectionError):
        status_with(club, KEY)
    assert "not installed" in club("service", "remove").out


def test_an_open_address_gets_a_key_and_the_users_own_things_stay(club, home):
    unit = home / ".config/systemd/user/club-gateway.service"
    unit.parent.mkdir(parents=True)
    unit.write_text("[Service]\nExecStart=/bin/true\n")
    (home / "linger").touch()
    install = ("service", "install", "--port", club.port, "--bind", "0.0.0.0")
    assert club.json(*install, code=3).error["code"] == "would_overwrite"
    assert club.json("service", "remove", code=3).error["code"] == "not_clubs"
    ran = club.json(*install, "--force", env={"CLUB_API_KEY": "the-stacks-k3y"})
    keys = dict(line.split("=") for line in Path(ran.json["key_file"]).read_text().splitlines()[1:])
    assert keys["CLUB_API_KEY"] == "the-stacks-k3y"
    assert [status_with(club, key) for key in (keys["CLUB_GATEWAY_KEY"], "")] == [200, 401]
    assert not any(key in ran.out + unit.read_text() for key in keys.values())
    club("service", "remove")
    assert (unit.parent / "club-gateway.service.before-club-1").read_text() == "[Service]\nExecStart=/bin/true\n"
    assert (home / "linger").exists()


def test_where_lingering_is_forbidden_it_says_so(club, home):
    (home / "linger-is-forbidden").touch()
    ran = club("service", "install", "--port", club.port)
    assert "It does not start at boot." in ran.out
    assert "sudo loginctl enable-linger" in ran.err
    assert status_with(club, "") == 200


def test_nothing_is_written_when_it_cannot_work(club, home):
    with socket.create_server(("127.0.0.1", club.port)):
        assert club.json("service", "install", "--port", club.port, code=3).error["code"] == "port_taken"
    assert "no preset" in club.json("service", "install", "--effort", "low=nonsense", code=2).said
    (home / "no-bus").touch()
    ran = club.json("service", "install", "--port", club.port, "--api-key", KEY, code=3)
    assert (ran.error["code"], "No medium found" in ran.said) == ("no_systemd", True)
    assert files_in(home) == ["no-bus"]
    assert not (club.home.state / "service.env").exists()
    assert club.json("service", "status").json["installed"] is False


def test_a_shell_reads_a_secret_back_as_it_was():
    secret = "a\"b\\c$HOME`id`'# ;"
    line = assignment("KEY", secret)
    assert subprocess.run(["sh", "-c", f'{line}; printf %s "$KEY"'], capture_output=True, text=True).stdout == secret
    with pytest.raises(BadInput, match="control character"):
        assignment("KEY", "a\nLD_PRELOAD=b")
