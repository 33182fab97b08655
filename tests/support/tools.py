"""Programs that the tests fetch once and keep."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from club.base.progress import Progress
from club.errors import ClubError
from club.pull.demo import images
from club.pull.demo.build import build_lock

ROOT = Path(__file__).parents[2]
STANDINS = ROOT / "tests" / "standins"
CACHE = Path(os.environ.get("TEST_CACHE") or Path.home() / ".cache" / "club-tests")


def unavailable(reason):
    """A laptop may lack Docker; CI may not."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip: {reason}")
    pytest.skip(reason)


def installed(recipe):
    try:
        with build_lock(CACHE):
            return images.install(recipe, CACHE, Progress())
    except ClubError as error:
        unavailable(str(error))


def made_once(name, make):
    with build_lock(CACHE / "locks" / name):  # one each, so that a long build holds up only what needs it
        if not (CACHE / name).exists():
            make(CACHE / name)
    return CACHE / name


def compose_binary(version):
    """`version` is "1.29" or "5"."""
    own = shutil.which("docker-compose")
    if own and subprocess.run([own, "version", "--short"], capture_output=True, text=True).stdout.startswith(version):
        return own
    prefix = installed(images.Recipe(f"compose:{version}", [f"docker-compose {version}.*"], "Compose", (), ()))
    return str(next(path for path in prefix.glob("**/docker-compose") if path.is_file()))


def needs_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def assert_holds(now, then):
    """Everything that was there then, whatever has been added since."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then
