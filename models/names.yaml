# Further names that club-3090's switch.sh takes.
format: 1
aliases:
  vllm/qwen-27b-dual-fast: {variant: vllm/dual}
  vllm/qwen-27b-multi-fast:
    variant: vllm/dual4
    settings: {port: 8014, slots: 2}
# What NAME/default means, by the number of cards.
defaults:
  vllm: {1: vllm/minimal, 2: vllm/dual, 4: vllm/qwen-27b-multi-fast}
  llamacpp: {1: llamacpp/mtp}
  qwen3.6-27b: {1: llamacpp/mtp, 2: vllm/dual, 4: vllm/qwen-27b-multi-fast}
  qwen3.8-27b: {1: qwen3.8-27b/llamacpp/agent, 2: qwen3.8-27b/vllm/agent}
# For each purpose, `club list` recommends the first variant that fits.
recommended:
  short thinking: [vllm/bounded-thinking, llamacpp/bounded-thinking]
  coding agents and long chats: [vllm/agent, llamacpp/agent]
