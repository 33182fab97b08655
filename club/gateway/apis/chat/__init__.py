"""OpenAI's chat completions, which the engines speak themselves."""

THINKING_NAMES = ("reasoning", "reasoning_content")  # vLLM's and llama.cpp's
