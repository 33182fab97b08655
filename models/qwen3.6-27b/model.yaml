format: 1
name: Qwen3.6-27B
max_context: 262144
architecture:
  attention_layers: 16
  kv_heads: 4
  head_size: 256
  vocabulary: 248320
  mtp_layers: 1
  mtp_mib: 300  # estimated
  mtp_tables_mib: 4850  # two of 248,320 x 5,120
  recurrent_layers: 48
  recurrent_state: 786432  # 48 value heads of 128 x 128
  convolution_channels: 10240  # (2 x 16 key heads + 48 value heads) x 128
  convolution_width: 4
# The paths are club-3090's, so that weights downloaded for it are found.
weights:
  - path: qwen3.6-27b-autoround-int4
    repo: Lorbus/Qwen3.6-27B-int4-AutoRound
    revision: c3aea2d531678621989e5e2db034e32b22536e79
    size_bytes: 19_000_000_000  # rounded
  - path: qwen3.6-27b-fp8
    repo: Qwen/Qwen3.6-27B-FP8
    revision: e89b16ebf1988b3d6befa7de50abc2d76f26eb09
    size_bytes: 29_000_000_000  # rounded
  - path: qwen3.6-27b-gguf/unsloth-mtp-q4km/Qwen3.6-27B-Q4_K_M.gguf
    repo: unsloth/Qwen3.6-27B-MTP-GGUF
    file: Qwen3.6-27B-Q4_K_M.gguf
    revision: 5cb35eb3dcbf52dbce5f87dbc64df6aaffadcace
    sha256: a7cbd3ecc0e3f9b333edee61ae66bc87ed713c5d49587a8355814722ed329e0f
    size_bytes: 17_106_773_120
    host_mib: 682  # 248,320 x 5,120 at 4.5 bits
  - path: qwen3.6-27b-gguf/mmproj-F16.gguf
    repo: unsloth/Qwen3.6-27B-GGUF
    file: mmproj-F16.gguf
    revision: 82d411acf4a06cfb8d9b073a5211bf410bfc29bf
    sha256: eacf610d1ee4bd5ed0197a0777dd8f4fceb8eefa27009067c7d496cb68fbde45
    size_bytes: 850_000_000  # rounded
