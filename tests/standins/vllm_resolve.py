"""Runs under vLLM 0.35's Python: resolves command lines to engine configs as on RTX 3090s, with no GPU or weights.

usage: vllm_resolve.py COMMANDS.json TOKENIZER_DIR RESULTS.json
vLLM is unmodified. Only its questions to the device are answered here, and the model is a config.json with
Qwen3.6-27B's published dimensions, unless a command names a folder that exists.
"""

import json
import shutil
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

QWEN = {
    "architectures": ["Qwen3_5ForConditionalGeneration"],
    "model_type": "qwen3_5",
    "vision_config": {},
    "quantization_config": {
        "quant_method": "auto-round",
        "packing_format": "auto_round:auto_gptq",
        "bits": 4,
        "group_size": 128,
        "sym": True,
    },
    "text_config": {
        "model_type": "qwen3_5_text",
        "dtype": "bfloat16",
        "vocab_size": 248320,
        "max_position_embeddings": 262144,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_hidden_layers": 64,
        "layer_types": ["full_attention" if layer % 4 == 3 else "linear_attention" for layer in range(64)],
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
    },
}


def pretend_to_have_cards():
    for needs_libcuda in ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C"):
        sys.modules[needs_libcuda] = types.ModuleType(needs_libcuda)
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    answers = {
        "get_device_capability": DeviceCapability(8, 6),
        "get_device_name": "NVIDIA GeForce RTX 3090",
        "get_device_total_memory": 24124 << 20,
        "device_count": 4,
        "is_cumem_allocator_available": True,
        "is_integrated_gpu": False,
        "num_compute_units": 82,
        "import_kernels": None,
    }
    methods = {name: classmethod(lambda *_, answer=answer, **__: answer) for name, answer in answers.items()}
    vllm.platforms._current_platform = type("Rtx3090", (NonNvmlCudaPlatform,), methods)()
    from vllm import _custom_ops
    from vllm.model_executor.models import registry

    for name in dir(_custom_ops):
        if name.startswith("cutlass_") and "support" in name:  # FP8 and FP4, which sm_86 lacks
            setattr(_custom_ops, name, lambda *_: False)
    registry._run_in_subprocess = lambda call: call()  # a child process would find no card


def resolve(arguments, model):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, serve = FlexibleArgumentParser(prog="vllm"), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    parsed = parser.parse_args(["serve", *arguments])
    serve.validate(parsed)
    if parsed.tool_call_parser:
        from vllm.tool_parsers import ToolParserManager

        ToolParserManager.get_tool_parser(parsed.tool_call_parser)
    parsed.model = arguments[0] if Path(arguments[0]).is_dir() else model
    config = AsyncEngineArgs.from_cli_args(parsed).create_engine_config()
    drafting = config.speculative_config
    return {
        "context": config.model_config.max_model_len,
        "kv_cache": config.cache_config.cache_dtype,
        "cards": config.parallel_config.tensor_parallel_size,
        "drafting": drafting and [drafting.method, drafting.num_speculative_tokens],
        "cudagraph_mode": config.compilation_config.cudagraph_mode.name,
        "async_scheduling": config.scheduler_config.async_scheduling,
        "prefix_caching": config.cache_config.enable_prefix_caching,
        "enable_in_reasoning": config.structured_outputs_config.enable_in_reasoning,
        "pooling": config.model_config.pooler_config and config.model_config.pooler_config.seq_pooling_type,
        "backend": config.structured_outputs_config.backend,
        "sleep": [checked_executor(config), *parsed.middleware] if config.model_config.enable_sleep_mode else None,
    }


def checked_executor(config):
    """Its name, after the checks that it makes before it starts any worker."""
    from vllm.v1.executor import Executor
    from vllm.v1.executor.multiproc_executor import MultiprocExecutor

    executor = Executor.get_class(config)
    if issubclass(executor, MultiprocExecutor):
        with mock.patch.object(MultiprocExecutor, "__init__", return_value=None):
            executor(config)
    return executor.__name__


def main(commands, tokenizer, results):
    pretend_to_have_cards()
    found = {}
    with tempfile.TemporaryDirectory() as model:
        for path in Path(tokenizer).glob("tokenizer*.json"):
            shutil.copy(path, model)
        Path(model, "config.json").write_text(json.dumps(QWEN))
        for name, arguments in json.loads(Path(commands).read_text()).items():
            try:
                found[name] = resolve(arguments, model)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - a refusal is a result
                found[name] = {"refused": repr(error)}
    Path(results).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
