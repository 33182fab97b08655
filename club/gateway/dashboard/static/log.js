// The end of one stack's log. It follows new lines until the reader scrolls up.
import { api } from "./api.js";
import { byId, offer } from "./dom.js";
import { isReplaced, portOf } from "./stacks.js";

export async function showLog(status) {
  const stacks = status.stacks.filter((stack) => stack.url && !isReplaced(stack));
  const main = stacks.find((stack) => stack.task === "chat");
  const port = offer("log-stack", stacks.map((stack) => [portOf(stack), stack.variant]), main && portOf(main));
  const { lines } = port ? await api(`log?${new URLSearchParams({ stack: port })}`) : { lines: [] };
  const text = lines.join("\n") || "There is nothing in the log.";
  const log = byId("log-lines");
  const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  if (log.textContent !== text) log.textContent = text;
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

byId("log-stack").onchange = () => dispatchEvent(new Event("refresh"));
