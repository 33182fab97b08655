// Requests to the gateway, with the user's key.
export const GATEWAY = new URL("..", location).href.replace(/\/$/, "");
export const USUAL_PRESET = "scratchpad";

// An error has the response's `status`. A 401 also tells the page to ask for a key.
export async function send(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const key = sessionStorage.gatewayKey;
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(GATEWAY + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const needsKey = response.status === 401 && key === sessionStorage.gatewayKey; // another may have been typed meanwhile
  if (needsKey) dispatchEvent(new CustomEvent("keyneeded", { detail: { isStacks: Boolean(body) } }));
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.error?.message ?? `The gateway answered ${response.status}.`), { status: response.status });
}

export const api = async (path, body) => (await send(`/club/api/${path}`, body)).json();
export const explain = (error) => (error instanceof TypeError ? "The gateway does not answer." : error.message);

// The models that chat, each with the presets that can apply to it.
export async function chatModels() {
  const { data } = await (await send("/v1/models")).json();
  const models = [];
  for (const { id, task = "chat" } of data) {
    const model = models.find(({ name }) => id.startsWith(`${name}:`));
    if (model) model.presets.push(id.slice(model.name.length + 1));
    else if (task === "chat") models.push({ name: id, presets: [] });
  }
  return models;
}

// The JSON of each server-sent event.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
  }
}
