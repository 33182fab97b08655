// Everything from the server is put on the page as text nodes, never as markup.
const REFRESH_MS = 2000;
const VARIANTS_EVERY = 15; // refreshes
const TONES = { pass: "good", ok: "good", serving: "good", fail: "bad", failed: "bad", refused: "bad", rolled_back: "bad", nothing_serves: "bad", unhealthy: "bad", restarting: "bad" };

const byId = (id) => document.getElementById(id);
const number = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
const percent = (value) => (value == null ? "–" : `${Math.round(value * 100)}%`);
const clock = (at) => new Date(at * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
const settingsText = (settings) => Object.entries(settings).map(([key, value]) => `${key}=${value}`).join(" ");
const portOf = (stack) => stack.url?.split(":").pop() ?? stack.variant;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className ?? "";
  made.append(...children.filter(Boolean));
  return made;
}
const dim = (text) => element("p", "dim", text);
const badge = (text, state = text) => element("span", `badge ${TONES[state] ?? ""}`, text.replaceAll("_", " "));
const row = (left, ...right) => element("div", "row", element("div", "", ...left), ...right);
const figure = (value, label) => element("div", "", element("b", "", value), dim(label));

// A part is drawn again only when its data changes, so that focus and selected text stay.
const drawn = new Map();
function draw(id, data, children, whenEmpty = "") {
  const text = JSON.stringify(data);
  if (drawn.get(id) === text) return;
  drawn.set(id, text);
  const made = children().filter(Boolean);
  byId(id).replaceChildren(...(made.length ? made : [dim(whenEmpty)]));
}

function chart(samples, value, top) {
  const shape = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
  const [first, last] = [samples[0].at, samples.at(-1).at];
  const points = samples.map((sample) => `${((sample.at - first) / (last - first || 1)) * 100},${40 - (38 * (value(sample) ?? 0)) / (top || 1)}`).join(" ");
  const [svg, area, line] = ["svg", "polygon", "polyline"].map(shape);
  svg.setAttribute("viewBox", "0 0 100 40");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  area.setAttribute("points", samples.length > 1 ? `0,40 ${points} 100,40` : "");
  line.setAttribute("points", points);
  svg.append(area, line);
  return svg;
}

async function api(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.gatewayKey) headers.Authorization = `Bearer ${sessionStorage.gatewayKey}`;
  const response = await fetch(`api/${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { status: response.status });
  return answer;
}

function button(label, action, body, rig) {
  if (!rig.allows_actions) return null;
  const made = element("button", "", label);
  made.disabled = rig.busy;
  made.onclick = () => api(action, body).then(refresh, (error) => (error.status === 401 ? askForStackKey() : alert(error.message)));
  return made;
}

// A gateway without a key of its own shows everything, but changes the rig only for those who have the stack's.
let needsStackKey = false;
function askForStackKey() {
  needsStackKey = true;
  byId("whose-key").textContent = "The stack's key";
  byId("login").hidden = false;
  byId("key").focus();
}

function stackView(stack, rig) {
  const isStopped = stack.state === "stopped";
  const title = element("h3", "", `${stack.variant} `, badge(stack.stopped_by === "idle" ? "idle" : stack.state));
  const where = [stack.model, stack.url && `${stack.url}/v1`, settingsText(stack.overrides)].filter(Boolean).join(" · ");
  return element(
    "div", "",
    row([title, dim(where)], button(isStopped ? "Start" : "Stop", isStopped ? "start" : "stop", { stack: portOf(stack) }, rig)),
    element(
      "div", "figures",
      figure(number(stack.tokens_per_s), "tokens a second"),
      figure(`${number(stack.requests_running)} / ${number(stack.requests_waiting)}`, "running / waiting"),
      figure(percent(stack.draft_acceptance), "drafts accepted"),
      figure(percent(stack.cache_share), "from the cache"),
      figure(number(stack.context), "context"),
    ),
    ...Object.entries(stack.gates ?? {}).map(([name, status]) => badge(`${name} ${status}`, status)),
  );
}

function cardView(card, position, samples) {
  const sensors = `${number(card.used_mib)} of ${number(card.total_mib)} MiB · ${number(card.power_w)} W · ${number(card.temperature_c)} °C`;
  return element("div", "", element("p", "", `${card.index}: ${card.name}`), dim(sensors), chart(samples, (sample) => sample.used_mib[position], card.total_mib));
}

function requestView(request, longest) {
  const kinds = ["thinking", "answer"];
  const bars = kinds.map((kind) => {
    const part = element("span", kind);
    part.style.width = `${(100 * request[`${kind}_tokens`]) / longest}%`;
    return part;
  });
  const counts = kinds.map((kind) => element("span", kind, `${number(request[`${kind}_tokens`])} ${kind} `));
  const name = request.preset === "default" ? request.model : `${request.model}:${request.preset}`;
  return row([element("p", "", name), element("p", "", ...counts), element("div", "bar", ...bars)], dim(`${request.seconds.toFixed(1)} s`));
}

function eventView(event) {
  const details = [clock(event.at), event.downtime_s && `down ${event.downtime_s.toFixed(1)} s`, event.cause];
  return row([element("p", "", `${event.action} ${event.variant}`), dim(details.filter(Boolean).join(" · "))], badge(event.outcome));
}

function variantView(variant, rig) {
  const state = [!variant.downloaded && "not downloaded", variant.fits === "no" && "does not fit"].filter(Boolean).join(", ");
  const about = [variant.summary ?? variant.status, variant.decode_tps && `${number(variant.decode_tps)} tokens a second`, state].filter(Boolean).join(" · ");
  const action = button("Switch", "switch", { variant: variant.name }, rig);
  action?.setAttribute("aria-label", `Switch to ${variant.name}`);
  return row([element("p", "", variant.name), dim(about)], action);
}

function actionView(action) {
  const outcome = action.is_running ? "running" : action.failure ? "failed" : "ok";
  return [row([element("h2", "", `${action.action} ${action.target}`)], badge(outcome)), element("pre", "", action.lines.join("\n")), element("p", "bad", action.failure)];
}

let variants = [];
let refreshes = 0;

function show(status) {
  const rig = { allows_actions: status.allows_actions, busy: Boolean(status.switching || status.action?.is_running) };
  const { samples, requests } = status;
  const fastest = Math.max(...samples.map((sample) => sample.tokens_per_s));
  const minutes = Math.max(1, Math.round((samples.at(-1).at - samples[0].at) / 60));
  const longest = Math.max(1, ...requests.map((request) => request.thinking_tokens + request.answer_tokens));
  byId("headline").textContent = status.problem ?? (status.switching ? `In progress: ${status.switching}` : rig.allows_actions ? "" : "Read-only. --allow-actions adds buttons.");
  byId("action").hidden = !status.action;
  if (status.action) draw("action", status.action, () => actionView(status.action));
  draw("stacks", [status.stacks, rig], () => status.stacks.map((stack) => stackView(stack, rig)), "Nothing is running.");
  draw("speed", samples, () => [element("p", "", `${number(samples.at(-1).tokens_per_s)} tokens a second`), dim(`Up to ${number(fastest)} in the last ${minutes} min`), chart(samples, (sample) => sample.tokens_per_s, fastest)]);
  draw("cards", samples, () => status.cards.map((card, position) => cardView(card, position, samples)), "No card was found.");
  draw("requests", requests, () => requests.map((request) => requestView(request, longest)), "None yet through this gateway.");
  draw("events", status.events, () => status.events.map(eventView), "Nothing yet.");
  draw("variants", [variants, rig], () => variants.map((variant) => variantView(variant, rig)));
}

async function showLog(stack) {
  const log = byId("log");
  const text = stack ? (await api(`log?stack=${encodeURIComponent(portOf(stack))}`)).lines.join("\n") : "";
  const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  if (log.textContent !== text) log.textContent = text;
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

async function refresh() {
  try {
    const status = await api("status");
    byId("login").hidden = !needsStackKey;
    byId("dashboard").hidden = false;
    show(status);
    await showLog(status.stacks.at(-1));
    if (refreshes++ % VARIANTS_EVERY === 0) {
      const listed = await api("variants");
      variants = [...listed.variants, ...listed.recipes].sort((a, b) => b.downloaded - a.downloaded);
      show(status);
    }
  } catch (error) {
    byId("login").hidden = error.status !== 401;
    byId("headline").textContent = error.status === 401 ? "This gateway needs its key." : error.status ? error.message : "The gateway does not answer.";
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  needsStackKey = false;
  sessionStorage.gatewayKey = byId("key").value.trim();
  refresh();
};

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
