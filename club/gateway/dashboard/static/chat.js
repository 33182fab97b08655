// A conversation through the gateway. It can ask each question twice, with bounded and with free thinking.
import { chatModels, USUAL_PRESET } from "./api.js";
import { byId, element, offer } from "./dom.js";
import { Reply } from "./reply.js";

const FREE = "think";
let models = [];
let turns = []; // each has a `question`, its `reply`, and perhaps a `free` one
let underWay = null; // an AbortController

function showChoices() {
  const name = offer("chat-model", models.map(({ name }) => [name, name]));
  const presets = models.find((model) => model.name === name)?.presets ?? [];
  const choices = name ? [...presets.map((preset) => [preset, preset]), ["default", "default"]] : [];
  const preset = offer("chat-preset", choices, presets.includes(USUAL_PRESET) ? USUAL_PRESET : "default");
  const canCompare = presets.includes(FREE);
  byId("chat-compare").disabled = !canCompare || preset === FREE;
  byId("chat-send").disabled = !name;
  byId("chat-send").hidden = Boolean(underWay);
  byId("chat-stop").hidden = !underWay;
  byId("chat-hint").hidden = Boolean(name && turns.length);
  byId("chat-hint").textContent = name
    ? "The conversation stays in this tab, and is not saved."
    : "No chat model is running. Choose one under Variants.";
}

// Each side goes on from its own answers. Earlier thinking is left out, since it would show the model another format.
function messagesFor(question, side) {
  const earlier = turns.flatMap((turn) => {
    const { answer } = turn[side] ?? turn.reply;
    return answer ? [{ role: "user", content: turn.question }, { role: "assistant", content: answer }] : [];
  });
  return [...earlier, { role: "user", content: question }];
}

function followingTheEnd(change) {
  const page = document.documentElement;
  const wasAtEnd = page.scrollTop + page.clientHeight >= page.scrollHeight - 60;
  change();
  if (wasAtEnd && !byId("chat-view").hidden) page.scrollTop = page.scrollHeight;
}

// The replies run one after the other, so that neither's time includes a wait for the other.
async function ask(question) {
  const model = byId("chat-model").value;
  const preset = byId("chat-preset").value;
  const { checked, disabled } = byId("chat-compare");
  const sides = { reply: new Reply(model, preset === "default" ? "" : preset) };
  if (checked && !disabled) sides.free = new Reply(model, FREE);
  const replies = Object.values(sides);
  const requests = Object.entries(sides).map(([side, reply]) => [reply, messagesFor(question, side)]);
  turns.push({ question, ...sides });
  underWay = new AbortController();
  showChoices();
  byId("turns").append(element("p", "question", question), element("div", "replies", ...replies.map((reply) => reply.view)));
  scrollTo({ top: document.documentElement.scrollHeight });
  for (const [reply, messages] of requests) {
    await reply.receive(messages, underWay.signal, followingTheEnd);
    const longest = Math.max(1, ...replies.map(({ total }) => total));
    followingTheEnd(() => replies.forEach((each) => each.showCost(longest)));
  }
  underWay = null;
  showChoices();
}

export async function showChat() {
  models = await chatModels();
  showChoices();
}

byId("chat-form").onsubmit = (event) => {
  event.preventDefault();
  const question = byId("chat-text").value.trim();
  if (!question || underWay || !models.length) return;
  byId("chat-text").value = "";
  ask(question);
};
byId("chat-text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("chat-form").requestSubmit();
};
byId("chat-stop").onclick = () => underWay?.abort();
byId("chat-clear").onclick = () => {
  underWay?.abort();
  turns = [];
  byId("turns").replaceChildren();
  showChoices();
};
byId("chat-model").onchange = showChoices;
byId("chat-preset").onchange = showChoices;
