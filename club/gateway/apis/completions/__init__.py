"""Plain continuations of a prompt, in OpenAI's form and in llama.cpp's own."""
