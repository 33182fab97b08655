// A panel for each stack.
import { actionButton } from "./actions.js";
import { badge, dim, element, row, tag } from "./dom.js";
import { engineName, joined, number, percent, size } from "./format.js";

// Such a stack still names the port that another one now has.
export const isReplaced = (stack) => stack.state === "sleeping" && !stack.stopped_by;
export const portOf = (stack) => stack.url?.split(":").pop() ?? stack.variant;

function buttons(stack, stacks, rig) {
  const { variant, state, rollback_to } = stack;
  const named = (text, action, body) => actionButton(text, action, body, rig, { label: `${text} ${variant}` });
  if (isReplaced(stack)) {
    const hasSuccessor = stacks.some((other) => other.variant === variant && !isReplaced(other));
    return [!hasSuccessor && named("Wake", "switch", { variant })];
  }
  const body = { stack: portOf(stack) };
  const isDown = state === "stopped" || state === "sleeping";
  const earlier = rollback_to.join(" and ");
  const canRollBack = earlier && !(isDown && earlier === variant); // which would only start it
  return [
    canRollBack && actionButton(`Roll back to ${earlier}`, "rollback", body, rig),
    state !== "missing" && (isDown ? named(state === "sleeping" ? "Wake" : "Start", "start", body) : named("Stop", "stop", body)),
  ];
}

// A figure that the engine does not give is left out.
function figures(stack) {
  const known = [
    [stack.tokens_per_s, number, "tokens a second"],
    [stack.requests_running, (running) => `${running} / ${stack.requests_waiting ?? "–"}`, "running / waiting"],
    [stack.draft_acceptance, percent, "drafts accepted"],
    [stack.cache_share, percent, "from the cache"],
    [stack.context, number, "context"],
  ].filter(([value]) => value != null);
  return element("div", "figures", ...known.map(([value, format, label]) => element("div", "", element("b", "", format(value)), dim(label))));
}

function restingNote(stack) {
  const inRam = stack.ram_bytes && `Its weights are in ${size(stack.ram_bytes)} of RAM.`;
  const wakes = stack.stopped_by === "idle" && "The next request for it brings it back.";
  return [inRam, wakes].filter(Boolean).join(" ");
}

export function stackView(stack, stacks, rig) {
  const state = stack.state === "stopped" && stack.stopped_by === "idle" ? "idle" : stack.state;
  const title = element("h3", "", stack.variant, badge(state), stack.task && tag(stack.task), stack.pinned && tag("pinned"));
  const overrides = Object.entries(stack.overrides).filter(([key]) => key !== "port").map(([key, value]) => `${key}=${value}`);
  const generates = stack.task !== "embed" && stack.task !== "rerank";
  const port = stack.url && !isReplaced(stack) && `port ${portOf(stack)}`;
  const context = !generates && stack.context && `${number(stack.context)} context`;
  const about = joined(stack.model, engineName(stack.engine), port, context, overrides.join(" "));
  const gates = Object.entries(stack.gates ?? {}).map(([name, status]) => badge(`${name} ${status}`, status));
  const isServing = stack.state === "serving";
  return element(
    "section", "panel stack",
    row([title, dim(about), dim(restingNote(stack))], ...buttons(stack, stacks, rig)),
    isServing && generates && figures(stack),
    isServing && gates.length && element("div", "gates", ...gates),
  );
}
