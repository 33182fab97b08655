// The buttons that change the rig, and the progress of what they began.
import { api, explain } from "./api.js";
import { badge, bar, button, byId, dim, draw, element, row } from "./dom.js";
import { joined } from "./format.js";

const TITLES = { switch: "Switch to", rollback: "Roll back", start: "Start", stop: "Stop" };
const dismissed = new Set(); // when each action or download began
const refresh = () => dispatchEvent(new Event("refresh"));

// What the buttons depend on.
export const permissions = (status) => ({
  mayAct: status.allows_actions,
  isBusy: Boolean(status.switching || status.action?.is_running),
});

// A download can run beside a switch, so only the other buttons wait for one.
export function actionButton(text, action, body, { mayAct, isBusy }, options) {
  const disabled = isBusy && action in TITLES;
  return mayAct && button(text, () => act(action, body), { disabled, ...options });
}

async function act(action, body) {
  const notice = byId("notice");
  notice.hidden = true;
  try {
    await api(action, body);
  } catch (error) {
    if (error.status === 401) return;
    notice.replaceChildren(element("p", "", explain(error)), button("Dismiss", () => (notice.hidden = true)));
    notice.hidden = false;
  }
  scrollTo({ top: 0 });
  refresh();
}

function dismissButton({ began_at }) {
  return button("Dismiss", () => {
    dismissed.add(began_at);
    refresh();
  });
}

function actionView(action) {
  const outcome = action.is_running ? "running" : action.failure ? "failed" : "ok";
  const title = element("h3", "", `${TITLES[action.action]} ${action.variant}`, badge(outcome));
  return [
    row([title], !action.is_running && dismissButton(action)),
    outcome !== "ok" && action.lines.length && element("pre", "", action.lines.slice(-8).join("\n")),
    action.failure && element("p", "bad", action.failure),
  ];
}

function downloadView(download, rig) {
  const { variant, state, share } = download;
  const isRunning = state === "running";
  const progress = isRunning && bar([[share == null ? "answer unknown" : "answer", share ?? 1]]);
  if (progress) {
    Object.assign(progress, { role: "progressbar", ariaLabel: variant, ariaValueNow: share == null ? null : Math.round(100 * share) });
  }
  return row(
    [
      element("h3", "", `Download ${variant}`, badge(state)),
      state === "failed" ? element("p", "bad", download.text) : dim(joined(download.text, download.detail)),
      progress,
      ...download.warnings.map((warning) => element("p", "busy", warning)),
    ],
    isRunning ? actionButton("Cancel", "cancel", { variant }, rig, { label: `Cancel the download of ${variant}` }) : dismissButton(download),
  );
}

export function showActions(status) {
  const rig = permissions(status);
  const isShown = (work) => work && !dismissed.has(work.began_at);
  const downloads = status.downloads.filter(isShown);
  byId("action").hidden = !isShown(status.action);
  byId("downloads").hidden = !downloads.length;
  if (status.action) draw("action", status.action, () => actionView(status.action));
  draw("downloads", [downloads, rig], () => downloads.map((download) => downloadView(download, rig)));
}
