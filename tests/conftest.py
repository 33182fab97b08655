import os
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import HealthCheck, settings

from club.base.progress import Progress
from club.commands.context import Context
from club.errors import ClubError
from club.pull.demo import build, images
from club.pull.demo.tiny_mtp import write_tiny_model
from club.rig.docker import DockerRuntime

from support import current_engine, faults, nvml as fake_cards, qwen
from support.cli import GRAMMAR_GATES, Cli
from support.cluster import running_cluster
from support.cluster_cli import ClusterCli
from support.docker_proxy import DockerProxy
from support.memory_rig import MemoryRig
from support.memory_runtime import MemoryHost, MemoryRuntime
from support.rendering import EMPTY_HOME, resolver
from support.servers import serving
from support.tools import CACHE, compose_binary, installed, made_once, unavailable
from support.vllm_standin import standin_image, write_weights

_ONLY_SERVES = {"CLUB_SKIP_GATES": GRAMMAR_GATES}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "engine_program" in item.fixturenames:  # as every Docker fixture does
            item.add_marker("llamacpp")
        if {"engine_program", "qwen_model", "each_compose"} & set(item.fixturenames):
            item.add_marker("slow")
    is_left_out = {"soak": not faults.IS_WHOLE, "current": not current_engine.IS_TESTED}
    items[:] = [item for item in items if not any(is_left_out.get(mark.name) for mark in item.iter_markers())]
    items.sort(key=lambda item: "real_vllm_in_docker" in item.nodeid)  # the flagship's own test comes last


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Faults were sampled with FAULT_SEED={faults.SEED}")


def _resolved_demo(variant):
    return resolver(EMPTY_HOME, model_dir=CACHE / "models").resolve(variant)


@pytest.fixture
def club(tmp_path):
    """The command line, with no Docker engine in reach."""
    club = Cli(tmp_path, in_process=True)
    club.env["DOCKER_HOST"] = f"unix://{tmp_path}/none"
    yield club
    club.end_processes()


@pytest.fixture
def memory(tmp_path):
    """`Club`, on the in-memory runtime."""
    rig = MemoryRig(tmp_path)
    yield rig
    rig.runtime.close()


@pytest.fixture
def memory_cli(tmp_path, monkeypatch):
    """The command line, on the in-memory runtime. Of demo/mtp's gates, that passes only `serves`."""
    runtime = MemoryRuntime()
    monkeypatch.setattr(Context, "runtime", runtime)
    monkeypatch.setattr(Context, "host", MemoryHost(runtime))
    club = Cli(tmp_path, in_process=True)
    club.runtime = runtime
    club.env |= _ONLY_SERVES
    yield club
    runtime.close()


@pytest.fixture(scope="session")
def engine_program():
    if current_engine.IS_TESTED:
        return current_engine.programs() / "llama-server"
    return installed(images.ENGINE) / "bin" / "llama-server"


@pytest.fixture(scope="session")
def tiny_model(engine_program):
    build.make(_resolved_demo("demo/mtp"), None, CACHE, Progress())
    return _resolved_demo("demo/mtp").files["weights"].path


@pytest.fixture(scope="session")
def headless_model():
    return made_once("tiny-without-mtp.gguf", lambda path: write_tiny_model(path, mtp_head=False))


@pytest.fixture(scope="session")
def qwen_model():
    """The tiny MTP model, with Qwen3.6's vocabulary and chat template."""
    return qwen.tiny_gguf()


@pytest.fixture(scope="session")
def smol_model(engine_program):
    try:
        build.make(_resolved_demo("demo/chat"), None, CACHE, Progress())
    except ClubError as error:
        unavailable(str(error))
    return _resolved_demo("demo/chat").files["weights"].path


@pytest.fixture
def llama(engine_program, tiny_model):
    """Starts real llama-server with these flags, and returns its URL."""
    with ExitStack() as servers:

        def start(*flags, model=tiny_model):
            command = [engine_program, "-m", model, "--alias", "tiny", "-np", "1", "-c", "4096", "-t", "1", *flags]
            return servers.enter_context(serving(command))

        yield start


@pytest.fixture(scope="session")
def daemon(engine_program):
    try:
        daemon = DockerRuntime()
        daemon.connect()
    except ClubError as error:
        unavailable(str(error))
    build.make(_resolved_demo("demo/mtp"), daemon, CACHE, Progress())
    if current_engine.IS_TESTED:
        current_engine.image(daemon)
    return daemon


@pytest.fixture(scope="session")
def current_compose():
    return compose_binary("5")


@pytest.fixture(scope="session", params=["1.29", "5"])
def each_compose(request):
    return compose_binary(request.param)


@contextmanager
def _rigs(daemon, current_compose):
    made = []

    def make(folder):
        club = Cli(folder, in_process=True)
        club.env["COMPOSE_BIN"] = current_compose
        club.env["CLUB_CPU_IMAGE"] = current_engine.TESTED_IMAGE  # the makers' own would have to be pulled
        if current_engine.IS_TESTED:
            club.env["LLAMACPP_IMAGE"] = current_engine.IMAGE
        club.runtime = daemon
        made.append(club)
        return club

    yield make
    for club in made:
        club.end_processes()
        for container in club.containers():
            daemon.remove(container.id)
        for volume in daemon.api.volumes({"name": f"club-{club.home.label}-"})["Volumes"] or ():
            daemon.api.remove_volume(volume["Name"])


@pytest.fixture
def make_rig(daemon, current_compose):
    with _rigs(daemon, current_compose) as make:
        yield make


@pytest.fixture(scope="module")
def shared_rig(daemon, current_compose, tmp_path_factory):
    """With demo/mtp serving, for tests that leave it so."""
    with _rigs(daemon, current_compose) as make:
        rig = make(tmp_path_factory.mktemp("shared"))
        rig.switch("demo/mtp")
        yield rig


@pytest.fixture
def rig(make_rig, tmp_path):
    """The command line, on the real Docker engine."""
    return make_rig(tmp_path)


@pytest.fixture
def ungated(rig):
    """For tests that are not about the grammar's gates, which take a third of a switch's time."""
    rig.env |= _ONLY_SERVES


@pytest.fixture
def proxy(rig, daemon):
    proxy = DockerProxy(daemon.endpoint)
    rig.in_process = False  # its faults send signals to club
    rig.env["DOCKER_HOST"] = proxy.endpoint
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def cluster(daemon, tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), daemon) as cluster:
        yield cluster


@pytest.fixture
def laptop(cluster, tmp_path):
    """The command line, with a namespace of its own on the real cluster."""
    laptop = ClusterCli(tmp_path, cluster)
    yield laptop
    laptop.remove()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return fake_cards.compile_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(nvml_library, tmp_path):
    """One idle RTX 3090, for a process that is given `nvml.env`."""
    return fake_cards.Nvml(nvml_library, tmp_path / "nvml-state")


@pytest.fixture(scope="session")
def vllm_image(daemon):
    return standin_image(daemon)


@pytest.fixture
def vllm_rig(rig, vllm_image):
    """Every vLLM variant runs the stand-in image, on weights of the right form."""
    write_weights(rig.folder / "weights")
    variants = "".join(
        f"  {name}: {{image: '{vllm_image}', model_dir: '{rig.folder / 'weights'}'}}\n"
        for name in resolver().catalog.paths
        if "vllm/" in name
    )
    rig.write("config.yaml", f"variants:\n{variants}")
    return rig


@pytest.fixture
def gpu_rig(vllm_rig, proxy, nvml):
    """As if it had cards: a stack that starts on one takes `gpu_rig.takes_mib` of it until it exits."""
    vllm_rig.env |= nvml.env
    vllm_rig.takes_mib = 22000
    proxy.has_gpu_runtime = True

    def take_memory(inspected, devices):
        for device in devices:
            nvml.hold(int(device.partition("c1ab")[2][:4]), inspected["State"]["Pid"], vllm_rig.takes_mib)

    proxy.on_gpu_start = take_memory
    return vllm_rig


@pytest.fixture
def no_real_cards():
    if os.access("/dev/nvidiactl", os.F_OK):
        pytest.skip("this is about a machine without a GPU")
