// The first view: what runs, on which cards, and what has happened lately.
import { permissions } from "./actions.js";
import { cardView } from "./cards.js";
import { badge, bar, dim, draw, element, row } from "./dom.js";
import { clock, joined, number, seconds } from "./format.js";
import { stackView } from "./stacks.js";

const COLUMNS = 48;
const SHORTEST_SPAN_S = 120;
const CAUSES = { request: "for a request", idle: "as it was idle", dashboard: "from the dashboard" };

// It counts tokens, and gives no speed: a stack's own panel is the one place for that.
function activityView(samples) {
  const end = samples.at(-1).at;
  const span = Math.max(SHORTEST_SPAN_S, end - samples[0].at);
  const counts = Array(COLUMNS).fill(0);
  for (const { at, tokens } of samples) counts[Math.max(0, COLUMNS - 1 - Math.floor((COLUMNS * (end - at)) / span))] += tokens;
  const most = Math.max(1, ...counts);
  const columns = counts.map((count) => {
    const column = element("span", count ? "answer" : "");
    column.style.height = `${(100 * count) / most}%`;
    return column;
  });
  const total = counts.reduce((sum, count) => sum + count);
  return [
    element("p", "total", element("b", "", number(total)), ` tokens since ${clock(samples[0].at)}`),
    element("div", "columns", ...columns),
  ];
}

// Each count's bar is drawn to the scale of `longest`.
export function tokensView({ thinking_tokens, answer_tokens }, longest) {
  return [
    element("p", "counts", element("span", "thinking", `${number(thinking_tokens)} thinking`), " ", element("span", "answer", `${number(answer_tokens)} answer`)),
    bar([["thinking", thinking_tokens / longest], ["answer", answer_tokens / longest]]),
  ];
}

function requestView(request, longest) {
  const name = request.preset === "default" ? request.model : `${request.model}:${request.preset}`;
  const hasReply = request.thinking_tokens + request.answer_tokens > 0;
  const tokens = hasReply ? tokensView(request, longest) : [dim(`${number(request.prompt_tokens)} tokens read`)];
  return row([element("p", "", name), ...tokens], dim(seconds(request.seconds)));
}

function eventView(event) {
  const details = joined(clock(event.at), CAUSES[event.by] ?? (event.user && `by ${event.user}`), event.downtime_s && `down ${seconds(event.downtime_s)}`);
  return row([element("p", "", `${event.action} ${event.variant}`), dim(details), dim(event.cause)], badge(event.outcome));
}

export function showOverview(status) {
  const { stacks, cards, samples, requests, events } = status;
  const rig = permissions(status);
  const longest = Math.max(1, ...requests.map((request) => request.thinking_tokens + request.answer_tokens));
  const chatsFirst = stacks.toSorted((a, b) => (b.state === "serving" && b.task === "chat") - (a.state === "serving" && a.task === "chat"));
  draw("stacks", [stacks, rig], () => chatsFirst.map((stack) => stackView(stack, stacks, rig)), "Nothing is running. Choose a model under Variants.");
  draw("cards", cards, () => cards.map(cardView), "No card was found.");
  draw("activity", samples, () => activityView(samples));
  draw("requests", requests, () => requests.map((request) => requestView(request, longest)), "None yet through this gateway.");
  draw("events", events, () => events.map(eventView), "Nothing yet.");
}
