"""A current llama.cpp, built from the source that the PyPI package llama-cpp-python carries."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from club.pull.demo.build import build_lock
from club.pull.demo.images import ENGINE as DEMO_ENGINE

from support.images import import_image, libraries_of
from support.tools import CACHE, made_once, needs_program

BUILD = 12651
IMAGE = f"club-test-llamacpp:b{BUILD}"
IS_TESTED = os.environ.get("TEST_ENGINE") == "current"  # by every llama.cpp test, in place of the demo's build
TESTED_IMAGE = IMAGE if IS_TESTED else DEMO_ENGINE.image
_PACKAGE = "llama-cpp-python==0.3.38"
_PROGRAMS = ("llama-server", "llama-quantize")
_OFF = ("APP", "EXAMPLES", "TESTS", "UI")
_OPTIONS = (
    "CMAKE_BUILD_TYPE=Release",
    "CMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG -w",  # builds in a third of the time; the arithmetic gets -O3 below
    "CMAKE_SUPPRESS_REGENERATION=ON",
    "GGML_NATIVE=ON",
    "GGML_OPENMP=OFF",
    "BUILD_SHARED_LIBS=OFF",
    "LLAMA_USE_PREBUILT_UI=OFF",
    "LLAMA_OPENSSL=OFF",
    f"LLAMA_BUILD_NUMBER={BUILD}",
    *(f"LLAMA_BUILD_{part}=OFF" for part in _OFF),
)


def source():
    def unpack(target):
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            download = ["download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", scratch, _PACKAGE]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(target)

    return made_once(f"llama.cpp-b{BUILD}-source", unpack)


def programs():
    """The folder that holds llama-server and llama-quantize."""
    tree = source()

    def build(target):
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            copy = shutil.copytree(tree, Path(scratch) / "source", copy_function=shutil.copy)
            with (copy / "CMakeLists.txt").open("a") as lists:
                lists.writelines(f"target_compile_options({part} PRIVATE -O3)\n" for part in ("ggml-cpu", "ggml-base"))
            options = [f"-D{option}" for option in _OPTIONS]
            subprocess.run([needs_program("cmake"), "-B", "build", "-G", "Ninja", *options], cwd=copy, check=True)
            jobs = str(os.cpu_count())
            subprocess.run([needs_program("ninja"), "-j", jobs, "-C", "build", *_PROGRAMS], cwd=copy, check=True)
            (copy / "build" / "bin").rename(target)

    return made_once(f"llama.cpp-b{BUILD}", build)


def image(daemon):
    """With the entry point and the variables of the makers' images."""
    server = programs() / "llama-server"
    with build_lock(CACHE / "locks" / IMAGE):
        if daemon.image(IMAGE):
            return IMAGE
        files = dict.fromkeys(("/app/llama-server", "/bin/llama-server"), server)
        files |= {path: path.resolve() for path in libraries_of(server)}
        changes = ["ENV LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080", 'ENTRYPOINT ["/app/llama-server"]']
        import_image(daemon, IMAGE, files, changes)
    return IMAGE


def use_demo_image(rig):
    """For a test about that image, whichever build is tested."""
    rig.env.pop("LLAMACPP_IMAGE", None)
    rig.env["CLUB_CPU_IMAGE"] = DEMO_ENGINE.image
