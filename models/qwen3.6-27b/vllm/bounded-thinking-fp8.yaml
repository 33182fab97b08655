format: 1
summary: bounded-thinking, for a rig where TQ3 fails its gates
extends: vllm/tools-text
gates: [serves, gpu, parse, fire, mtp, recall]
settings:
  reasoning: on
  enable_in_reasoning: on
