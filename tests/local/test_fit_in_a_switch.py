"""What a switch does with the forecast, and what it learns."""

import os
import shlex

from support.hub import Hub
from support.nvml import uuid
from support.servers import chat

MAIN = "vllm/bounded-thinking"


def test_a_certain_miss_is_refused_and_a_tight_fit_only_warns(gpu_rig):
    refused = gpu_rig.switch(MAIN, context=200000, code=3)
    assert (refused.error["code"], refused.error["hint"].startswith("Add --set context=102400")) == (
        "not_enough_vram",
        True,
    )
    assert "allows 12,062 MiB" in gpu_rig.switch(MAIN, gpu_memory_utilization=0.5, code=3).said
    assert "tight fit" in gpu_rig.switch(MAIN, "--dry-run", context=125000).err
    gpu_rig.env["FORCE"] = "1"
    assert "because of --force" in gpu_rig.switch(MAIN, "--dry-run", context=200000).err


def test_auto_counts_what_the_running_stack_gives_back(gpu_rig, nvml):
    nvml.hold(0, os.getpid(), 500)
    assert "context=auto comes to 73728" in gpu_rig.switch(MAIN, context="auto").err
    assert "73728" in gpu_rig.running()[0].command
    assert gpu_rig.switch(MAIN, context="auto").json["changed"] is False
    assert gpu_rig.json("fit", MAIN, "--set", "context=auto").json["context"] == 73728


def test_vllms_log_outranks_the_estimate_next_time(gpu_rig):
    gpu_rig.write(
        "variants/mine.yaml",
        f"""
        extends: {MAIN}
        settings:
          image: {gpu_rig.json("show", MAIN).json["settings"]["image"]["value"]}
          model_dir: {gpu_rig.folder / "weights"}
          env: {{SAYS: "Available KV cache memory: 2.00 GiB"}}
    """,
    )
    before = gpu_rig.json("fit", "mine").json
    gpu_rig.switch("mine")
    after = gpu_rig.json("fit", "mine").json
    assert (before["measured"], after["measured"]) == (False, True)
    pool = sum(after["mib"][part] for part in ("kv", "recurrent", "drafter", "headroom")) - 300  # the MTP weights
    assert abs(pool - 2048) < 3, "not the 22,000 MiB that it holds"
    assert not gpu_rig.json("fit", "mine", "--set", "draft=0").json["measured"]


def test_for_llamacpp_the_card_tells(gpu_rig):
    gpu_rig.write(
        "variants/mine.yaml",
        """
        extends: demo/mtp
        model:
          name: tiny
          max_context: 8192
          architecture: {attention_layers: 1, kv_heads: 1, head_size: 32, vocabulary: 300}
          weights: [{path: club-demo/tiny-mtp-1.gguf, recipe: tiny-mtp}]
        settings: {gpu: auto}
    """,
    )
    gpu_rig.takes_mib = 3000
    gpu_rig.switch("mine")
    assert gpu_rig.json("fit", "mine").json["mib"]["headroom"] == 24259 - 3000


def test_a_failed_boot_leads_with_cause_and_a_command_that_works(gpu_rig):
    gpu_rig.switch("demo/mtp")
    says = "3.05 GiB KV cache is needed, which is larger than the available KV cache memory (1.17 GiB)."
    says += " Based on the available memory, the estimated maximum model length is 41456."
    variables = shlex.join(["FAULT=crashes", f"SAYS={says}", "FLOOD_MB=1"])
    ran = gpu_rig(*gpu_rig.switch_arguments(MAIN, context=98000, env=variables, api_key="s3same"), code=4)
    cause, fix = ran.err[ran.err.index("error: ") :].splitlines()[:2]
    assert cause == f"error: {MAIN} failed. The context does not fit: vLLM has room for 41456 tokens."
    assert fix.endswith("--set api_key=... --set context=41456`.")
    assert f"--set port={gpu_rig.port}" in fix
    assert "98000" not in fix
    [log] = (gpu_rig.home.state / "logs").iterdir()
    assert log.stat().st_size > 1 << 20
    assert chat(gpu_rig.url).ok
    assert gpu_rig.switch(MAIN, env=variables, code=3).error["code"] == "not_enough_vram", "it learnt from the failure"


def test_an_image_for_a_newer_cuda_is_refused_before_the_stop(gpu_rig, nvml, proxy, daemon, vllm_image):
    container = daemon.api.create_container(vllm_image)
    image = daemon.api.commit(container, "club-test-cuda", str(gpu_rig.port), changes="ENV CUDA_VERSION=13.2.0")
    daemon.remove(container["Id"])
    try:
        name = f"club-test-cuda:{gpu_rig.port}"
        nvml.add("driver 13000 580.95.05")
        assert "CUDA 13.2, and the driver 580.95.05 runs up to 13.0" in gpu_rig.switch(MAIN, image=name, code=3).said
        started = []

        def note_variables(call):
            if call.endswith("/start"):
                started.append(daemon.inspect(call.split("/")[2]).variables)

        proxy.before = note_variables
        gpu_rig.switch(MAIN, "--force", image=name, env="MINE=1")
        assert [(found["NVIDIA_DISABLE_REQUIRE"], found["MINE"]) for found in started] == [("1", "1")] * 2
        gpu_rig("down")
        nvml.add("driver 13020 595.1")
        gpu_rig.switch(MAIN, "--dry-run", image=name)
    finally:
        daemon.api.remove_image(image["Id"], force=True)


def test_a_fall_back_to_the_cpu_is_named_from_the_log(gpu_rig):
    ran = gpu_rig.switch(MAIN, env="FAULT=corrupt 'SAYS=failed to initialize CUDA'", code=5)
    assert "From its log: The engine found no usable GPU" in ran.said


def test_driver_580_is_told_of_an_image_that_works_before_any_download(rig, proxy, nvml):
    proxy.has_gpu_runtime = True
    nvml.add("driver 13000 580.95.05")
    older, hub = "vllm/vllm-openai:v0.34.0", Hub({})
    with hub.running():
        rig.env |= nvml.env | {"HF_ENDPOINT": hub.url}
        refused = rig.switch(MAIN, "--pull", code=3)
        assert (refused.error["code"], hub.requests) == ("driver_too_old", [])
        assert f"--set image={older}" in refused.error["hint"]
        assert f"--set image={older}" in rig("doctor", code=1).out
        assert f"--set image={older}" in rig("pull", MAIN, "--only", "weights", code=None).err
    rig.switch(MAIN, "--pull", "--dry-run", image=older)


def test_under_wsl2_with_cdi_the_stack_still_knows_its_card(gpu_rig, nvml, proxy):
    nvml.cards(1000, 24259)
    gpu_rig.env["WSL_DISTRO_NAME"] = "Debian"
    proxy.on_gpu_start = lambda inspected, devices: nvml.hold(1, inspected["State"]["Pid"], 22000)
    assert gpu_rig.switch(MAIN, gpu_driver="cdi").gates["gpu"] == "pass"
    assert gpu_rig.running()[0].variables["CUDA_VISIBLE_DEVICES"] == "1"
    assert gpu_rig.json("status").json["stacks"][0]["cards"] == [uuid(1)]


def test_an_unknown_crash_leads_with_its_first_exception(vllm_rig):
    log = [
        "WARNING 01-02 03:04:05 Could not import x: ImportError: harmless",
        '(Worker_TP0 pid=90) ERROR 01-02 03:04:05 [executor.py:1]   File "/app/worker.py", line 1, in load',
        "(Worker_TP0 pid=90) ERROR 01-02 03:04:05 [executor.py:1] KeyError: 'the cause'",
        *(f"(EngineCore pid=50) ERROR 01-02 03:04:09 [core.py:1] step {number} failed" for number in range(20)),
        "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.",
    ]
    ran = vllm_rig.switch(MAIN, gpu="none", env=shlex.join(["FAULT=crashes", "SAYS=" + "\n".join(log)]), code=5)
    assert ran.error["message"].endswith("Its first error was: KeyError: 'the cause'")
    assert ran.json["log_lines"][0] == log[2]
