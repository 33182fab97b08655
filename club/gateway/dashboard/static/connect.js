// The gateway's addresses, and the set-up of each client.
import { api, chatModels, explain, GATEWAY, USUAL_PRESET } from "./api.js";
import { byId, copyable, dim, draw, element, offer } from "./dom.js";

const ADDRESSES = [["OpenAI's API", `${GATEWAY}/v1`], ["Anthropic's API", GATEWAY], ["Ollama's API", GATEWAY], ["Prometheus", `${GATEWAY}/club/metrics`]];

function setupView({ env, files, notes, command }) {
  const step = (title, text, what) => element("div", "", dim(title), copyable(text, what));
  return [
    command && step("If the client's machine has club, this sets it up:", command, "the command"),
    env && step(command ? "Or set these variables:" : "Set these variables:", env, "the variables"),
    ...Object.entries(files).map(([path, text]) => step(`${env ? "And" : "Or"} add this to ${path}:`, text, path)),
    ...notes.map((note) => element("p", "", note)),
  ];
}

async function setupsFor(model) {
  if (!model) return { whyNone: "A set-up names a model, so start a chat model first." };
  return api(`clients?${new URLSearchParams({ model, url: GATEWAY })}`).catch((error) => ({ whyNone: explain(error) }));
}

export async function showConnect() {
  draw("addresses", ADDRESSES, () => ADDRESSES.map(([name, url]) => element("div", "address", element("p", "", name), copyable(url, `the address of ${name}`))));
  const models = await chatModels();
  const names = models.flatMap(({ name, presets }) => [name, ...presets.map((preset) => `${name}:${preset}`)]);
  const model = offer("connect-model", names.map((name) => [name, name]), `${names[0]}:${USUAL_PRESET}`);
  const { clients = [], whyNone } = await setupsFor(model);
  const chosen = offer("connect-client", clients.map(({ client }) => [client, client]));
  const setup = clients.find(({ client }) => client === chosen);
  draw("setup", setup ?? whyNone, () => (setup ? setupView(setup) : []), whyNone);
}

for (const id of ["connect-client", "connect-model"]) byId(id).onchange = () => dispatchEvent(new Event("refresh"));
