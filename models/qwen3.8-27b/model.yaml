format: 1
name: Qwen3.8-27B
max_context: 262144
architecture:
  attention_layers: 16
  kv_heads: 4
  head_size: 256
  vocabulary: 248320
  mtp_layers: 1
  mtp_mib: 335  # in the GGUF
  mtp_tables_mib: 4850  # two of 248,320 x 5,120
  recurrent_layers: 48
  recurrent_state: 786432  # 48 value heads of 128 x 128
  convolution_channels: 10240  # (2 x 16 key heads + 48 value heads) x 128
  convolution_width: 4
# The paths are club-3090's, so that weights downloaded for it are found.
weights:
  - path: qwen3.8-27b-autoround-int4
    repo: Frozenlock/Qwen3.8-27B-int4-AutoRound
    revision: b4c61732c4f2d8af323d75ba5702b5c7f3361539
    size_bytes: 19_000_000_000  # rounded
  - path: qwen3.8-27b-gguf/unsloth-iq4xs/Qwen3.8-27B-UD-IQ4_XS.gguf
    repo: unsloth/Qwen3.8-27B-GGUF
    file: Qwen3.8-27B-UD-IQ4_XS.gguf
    revision: 4ca720788d1e01f1bff70c033e0d0028fd02e502
    sha256: 40fac4050e940397dbf13087afd50f4734a11805bf9d65ef8ddd7483470e6199
    size_bytes: 14_252_845_984
    host_mib: 521  # 248,320 x 5,120 at 3.44 bits
