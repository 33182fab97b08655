// One reply of a model, as it streams in: its thinking, its answer, and what it cost.
import { api, events, explain, send } from "./api.js";
import { dim, element, row, tag } from "./dom.js";
import { joined, number, seconds } from "./format.js";
import { tokensView } from "./overview.js";

const FENCED_CODE = /^```.*\n([^]*?)\n```[ \t]*$/m;

export class Reply {
  answer = "";
  #id = null;
  #usage = null;
  #counted = null; // the gateway's record of it, once it has ended
  #state = dim("Waiting");
  #thoughts = element("div", "thoughts");
  #folded = Object.assign(element("details", "", element("summary", "", "Thinking"), this.#thoughts), { open: true, hidden: true });
  #text = element("div", "text");
  #cost = element("div", "cost");

  constructor(model, preset) {
    this.model = preset ? `${model}:${preset}` : model;
    const title = element("h3", "", model, preset && tag(preset === "think" ? "free thinking" : preset));
    this.view = element("article", "panel reply", row([title], this.#state), this.#cost, this.#folded, this.#text);
  }

  get total() {
    return this.#counted ? this.#counted.thinking_tokens + this.#counted.answer_tokens : 0;
  }

  // It never throws: a failure is shown under what had arrived.
  async receive(messages, signal, onGrowth) {
    const began = performance.now();
    try {
      const body = { model: this.model, messages, stream: true, stream_options: { include_usage: true } };
      const response = await send("/v1/chat/completions", body, signal);
      const [, reason] = response.headers.get("X-Club-Thinking")?.match(/reason="(.*)"/) ?? [];
      if (reason) this.#remark(`The preset did not apply as asked: ${reason}`, "busy");
      for await (const chunk of events(response)) onGrowth(() => this.#take(chunk));
      await this.#count((performance.now() - began) / 1000);
    } catch (error) {
      this.#state.textContent = signal.aborted ? "Stopped" : "Failed";
      if (!signal.aborted) this.#remark(explain(error), "bad");
    }
    const parts = this.answer.split(FENCED_CODE); // prose and code, in turn
    this.#text.replaceChildren(...parts.map((part, position) => (position % 2 ? element("pre", "", part) : part.trim())));
  }

  showCost(longest) {
    if (this.#counted) this.#cost.replaceChildren(...tokensView(this.#counted, longest));
  }

  #take({ id, error, choices, usage }) {
    if (error) throw new Error(error.message);
    const { delta = {}, finish_reason } = choices?.[0] ?? {};
    const thought = delta.reasoning_content ?? delta.reasoning;
    if (thought) {
      this.#folded.hidden = false;
      this.#thoughts.append(thought);
      this.#thoughts.scrollTop = this.#thoughts.scrollHeight;
      this.#state.textContent = "Thinking";
    }
    if (delta.content) {
      this.answer += delta.content;
      this.#text.append(delta.content);
      this.#state.textContent = "Answering";
    }
    if (finish_reason === "length") this.#remark("The reply was cut off at the limit of its tokens.", "busy");
    this.#id ??= id;
    this.#usage = usage ?? this.#usage;
  }

  // The figures are the gateway's, so that the overview shows the same. It has none for a reply from another gateway.
  async #count(elapsed) {
    const { requests } = await api("status");
    this.#counted = requests.find(({ id }) => id && id === this.#id);
    const uncounted = joined(this.#usage && `${number(this.#usage.completion_tokens)} tokens`, seconds(elapsed));
    this.#state.textContent = this.#counted ? seconds(this.#counted.seconds) : uncounted;
  }

  #remark(text, tone) {
    this.view.append(element("p", tone, text));
  }
}
