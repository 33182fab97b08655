// The variants, by what stands between each one and a start.
import { actionButton, permissions } from "./actions.js";
import { api } from "./api.js";
import { badge, byId, dim, draw, element, row, tag } from "./dom.js";
import { engineName, joined, number, size } from "./format.js";

const FRESH_MS = 30_000;
let listed = { at: -Infinity, rig: "", variants: [] };

function action(variant, isDownloading, rig) {
  const { name, readiness, task = "chat" } = variant;
  const body = { variant: name };
  if (variant.running) return badge("running", "serving");
  if (isDownloading) return badge("downloading", "running");
  if (readiness === "needs_download") return actionButton("Download", "pull", body, rig, { label: `Download ${name}` });
  if (readiness !== "ready") return null;
  const [text, label] = task === "chat" ? ["Switch", `Switch to ${name}`] : ["Add", `Add ${name} beside the others`];
  return actionButton(text, "switch", body, rig, { label, className: "primary" });
}

function variantView(variant, downloading, rig) {
  const { name, task = "chat", cards, size_bytes, decode_tps } = variant;
  const context = !variant.running && (variant.planned_context ?? variant.context); // a running one has its stack's
  const facts = joined(
    engineName(variant.engine),
    cards === 0 ? "CPU" : cards > 1 && `${cards} cards`,
    context && `${number(context)} context`,
    size_bytes && size(size_bytes),
    decode_tps && `${number(decode_tps)} tokens a second in \`club speed\``,
  );
  return row(
    [
      element("h3", "", name, task !== "chat" && tag(task), variant.status && tag(variant.status)),
      element("p", "", variant.summary ?? variant.note),
      dim(facts),
      !variant.running && variant.replaces.length && dim(`It would replace ${variant.replaces.join(" and ")}.`),
      !variant.running && variant.obstacle && element("p", "busy", variant.obstacle),
    ],
    action(variant, downloading.includes(name), rig),
  );
}

function groupsView(variants, downloading, rig) {
  const list = (readiness) => {
    const members = variants.filter((variant) => (variant.running ? "ready" : variant.readiness) === readiness);
    members.sort((a, b) => b.running - a.running);
    return members.length && element("div", "list", ...members.map((variant) => variantView(variant, downloading, rig)));
  };
  const panel = (title, members) => members && element("section", "panel", element("h2", "", title), members);
  const blocked = list("blocked");
  const folded = blocked && element("details", "panel", element("summary", "", `${blocked.children.length} cannot start now`), blocked);
  if (folded) folded.open = Boolean(byId("variants").querySelector("details[open]"));
  return [panel("On this rig", list("ready")), panel("To download", list("needs_download")), folded];
}

// The list takes a while to make, so it is read again only when the rig has changed, or after some time.
export async function showVariants(status) {
  const states = [status.stacks.map((stack) => [stack.container, stack.state]), status.downloads.map((download) => download.state)];
  const rigNow = JSON.stringify(states);
  if (listed.rig !== rigNow || performance.now() - listed.at > FRESH_MS) {
    if (!listed.variants.length) draw("variants", null, () => [], "Checking what can start…");
    const { variants, recipes } = await api("variants");
    listed = { at: performance.now(), rig: rigNow, variants: [...variants, ...recipes] };
  }
  const rig = permissions(status);
  const downloading = status.downloads.filter((download) => download.state === "running").map((download) => download.variant);
  draw("variants", [listed.variants, downloading, rig], () => groupsView(listed.variants, downloading, rig));
}
