format: 1
name: Qwen3.6-27B
max_context: 262144
# The paths are club-3090's, so that weights downloaded for it are found.
weights:
  - path: qwen3.6-27b-autoround-int4
    repo: Lorbus/Qwen3.6-27B-int4-AutoRound
    size_bytes: 19_000_000_000  # rounded
  - path: qwen3.6-27b-gguf/unsloth-mtp-q4km/Qwen3.6-27B-Q4_K_M.gguf
    repo: unsloth/Qwen3.6-27B-MTP-GGUF
    file: Qwen3.6-27B-Q4_K_M.gguf
    revision: 5cb35eb3dcbf52dbce5f87dbc64df6aaffadcace
    sha256: a7cbd3ecc0e3f9b333edee61ae66bc87ed713c5d49587a8355814722ed329e0f
    size_bytes: 17_106_773_120
