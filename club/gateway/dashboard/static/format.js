// Figures and names, as people read them.
export const number = (value) => Math.round(value).toLocaleString("en");
export const percent = (share) => `${Math.round(share * 100)}%`;
export const seconds = (value) => `${value.toFixed(1)} s`;
export const size = (bytes) => (bytes >= 1e9 ? `${(bytes / 1e9).toFixed(1)} GB` : `${Math.ceil(bytes / 1e6)} MB`);
export const clock = (at) => new Date(at * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
export const joined = (...facts) => facts.filter(Boolean).join(" · ");
export const engineName = (engine) => ({ llamacpp: "llama.cpp", vllm: "vLLM" })[engine] ?? engine;
