// Reads the gateway's status at intervals, and hands it to the view that is open.
import { permissions, showActions } from "./actions.js";
import { api, explain } from "./api.js";
import { showChat } from "./chat.js";
import { showConnect } from "./connect.js";
import { byId } from "./dom.js";
import { showLog } from "./log.js";
import { showOverview } from "./overview.js";
import { showVariants } from "./variants.js";

const REFRESH_MS = 2000;
const WHILE_BUSY_MS = 500;
const VIEWS = { overview: showOverview, chat: showChat, variants: showVariants, connect: showConnect, log: showLog };
const main = document.querySelector("main");
let timer;

function openView() {
  const open = Object.keys(VIEWS).find((name) => location.hash === `#${name}`) ?? "overview";
  for (const name of Object.keys(VIEWS)) {
    byId(`${name}-view`).hidden = name !== open;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === open ? "page" : null;
  }
  return VIEWS[open];
}

function announce(text, tone) {
  Object.assign(byId("headline"), { textContent: text, className: tone });
}

function headline(status) {
  if (status.problem) return [status.problem, "bad"];
  if (status.switching) return [`In progress: ${status.switching}`, "busy"];
  if (status.interrupted) return [`The switch to ${status.interrupted} was cut off. Run \`club rollback\`.`, "bad"];
  return status.allows_actions ? ["Connected", "good"] : ["Read-only: --allow-actions adds buttons", "good"];
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const show = openView();
  let isBusy = false;
  try {
    const status = await api("status");
    isBusy = permissions(status).isBusy || status.downloads.some(({ state }) => state === "running");
    main.hidden = false;
    main.classList.remove("stale");
    showActions(status);
    await show(status);
    announce(...headline(status));
  } catch (error) {
    main.classList.add("stale");
    announce(error.status === 401 ? "This gateway needs its key." : explain(error), "bad");
  }
  clearTimeout(timer); // of a refresh that overlapped this one
  timer = setTimeout(refresh, isBusy ? WHILE_BUSY_MS : REFRESH_MS);
}

// A gateway without a key of its own shows everything, but chats and changes the rig only for those who have the stack's.
addEventListener("keyneeded", ({ detail }) => {
  byId("whose-key").textContent = detail.isStacks ? "The stack's key" : "The gateway's key";
  byId("login").hidden = false;
  byId("key").focus();
});

byId("login").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  if (!/^[ -~]+$/.test(key)) return announce("A key has only ASCII characters.", "bad");
  sessionStorage.gatewayKey = key;
  byId("login").reset();
  byId("login").hidden = true;
  refresh();
};

addEventListener("hashchange", refresh);
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
