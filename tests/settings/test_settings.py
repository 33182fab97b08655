import pytest

from support.cli import sets


def setting(club, key, *arguments, variant="llamacpp/mtp", **options):
    return club.json("show", variant, *arguments, **options).json["settings"][key]


def test_precedence_is_flag_environment_dotenv_config_variant(club):
    assert setting(club, "context")["value"] == 200000
    assert "llamacpp/mtp.yaml, line" in setting(club, "context")["source"]

    config = club.write("config.yaml", "settings:\n  context: 1000")
    assert setting(club, "context").items() >= {"value": 1000, "source": f"{config}, line 2"}.items()

    club.write("config.yaml", "settings: {context: 1000}\nvariants:\n  llamacpp/mtp: {context: 1500}")
    assert setting(club, "context")["value"] == 1500

    (club.folder / "my.env").write_text("CLUB_CONTEXT=2000\n")
    dotenv = ("--env-file", "my.env")
    assert setting(club, "context", *dotenv)["value"] == 2000

    club.env["CLUB_CONTEXT"] = "3000"
    assert setting(club, "context", *dotenv).items() >= {"value": 3000, "source": "environment, CLUB_CONTEXT"}.items()
    assert setting(club, "context", *dotenv, *sets(context=4000)).items() >= {"value": 4000, "source": "--set"}.items()


@pytest.mark.parametrize(("marker", "port"), [("README.md", 8020), ("switch.py", 9999), ("scripts/switch.sh", 9999)])
def test_only_a_checkouts_dotenv_is_read(club, marker, port):
    (club.folder / marker).parent.mkdir(exist_ok=True)
    (club.folder / marker).touch()
    (club.folder / ".env").write_text("PORT=9999\n")
    assert setting(club, "port")["value"] == port


def test_a_relative_path_starts_at_the_file_that_gives_it(club):
    club.write("config.yaml", "settings: {model_dir: big disk}")
    assert setting(club, "model_dir")["value"] == str(club.home.config / "big disk")
    assert setting(club, "model_dir", *sets(model_dir="here"))["value"] == str(club.folder / "here")
    assert setting(club, "model_dir", *sets(model_dir="~/m"), env={"HOME": "/home/x"})["value"] == "/home/x/m"


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("prot=1", "Did you mean port?"),
        ("port", "key=value"),
        ("port=70000", "from 1 to 65535"),
        ("port=٨٠", "digits only"),
        ("context=96,000", "as in 32768 or 32k"),
        ("context=300000", "262144 tokens at most"),
        ("temperature=0,6", "a point for decimals"),
        ("temperature=nan", "a number from 0 to 2"),
        ("reasoning=maybe", "on or off"),
        ("bind=my-rig", "an IP address"),
        ("gpu=MIG-1234", "MIG partitions are not supported"),
        ("gpu=first", "indices or UUIDs"),
        ("image=a b", "an image name"),
        (r"model_dir=D:\models", "/mnt/d/models"),
        ("extra_args=--a 'b", "Close every quote"),
        ("extra_args=--port 1", "Use the setting port"),
        ("gpu_memory_utilization=0.9", "does not apply to llama.cpp"),
        ("vision=on", "projector"),
    ],
)
def test_a_bad_value_is_refused_with_its_source(club, assignment, said):
    ran = club.json("show", "llamacpp/mtp", "--set", assignment, code=2)
    assert "--set" in ran.error["message"]
    assert said in ran.said


def test_vllm_cannot_mix_the_two_16_bit_types(club):
    assert "dtype=float16" in club.json("show", "vllm/long-text", *sets(kv_cache="bfloat16"), code=2).said


def test_a_shared_setting_for_the_other_engine_gets_a_warning(club):
    ran = club("show", "llamacpp/mtp", env={"CLUB_GPU_MEMORY_UTILIZATION": "0.9", "CLUB_CONTXT": "1"})
    assert "gpu_memory_utilization does not apply to llama.cpp" in ran.err
    assert "Did you mean CLUB_CONTEXT?" in ran.err


def test_unsafe_combinations_get_a_warning(club):
    assert "garbage" in club("show", "vllm/long-text", *sets(cudagraph_mode="auto")).err
    assert "Prefix caching" in club("show", "vllm/long-text", *sets(prefix_caching="on")).err


@pytest.mark.parametrize(
    ("assignment", "code"),
    [
        ("api_key=hunter22", 0),
        ("api_key=hunter22,x", 2),
        ("extra_args=--api-key=hunter22", 2),
        ("env=HF_TOKEN=hunter22", 2),
    ],
)
@pytest.mark.parametrize("command", [("show",), ("show", "--json"), ("render",)])
def test_a_secret_is_never_printed(club, command, assignment, code):
    ran = club(*command, "vllm/long-text", "--set", assignment, code=code)
    assert "hunter22" not in ran.out + ran.err


@pytest.mark.parametrize(
    ("variant", "arguments", "said"),
    [
        ("vllm/minimal", "--hf-token=x", "HF_TOKEN"),
        ("llamacpp/mtp", "-hft x", "HF_TOKEN"),
        ("llamacpp/mtp", "--api-key-file keys.txt", "Use the setting api_key"),
    ],
)
def test_arguments_that_carry_a_secret_point_to_the_right_place(club, variant, arguments, said):
    assert said in club.json("show", variant, *sets(extra_args=arguments), code=2).error["hint"]
