// The chat page shows a conversation with an agent, and the state of its goal.

import { absent, call, Problem } from "../api.js";
import { find, h } from "../dom.js";
import { brief, capital } from "../format.js";
import { action } from "../parts/actions.js";
import { approvalItem, lostItem } from "../parts/attention.js";
import { bubble, conversation, goalsIn } from "../parts/conversation.js";
import { field, form, mark, submit } from "../parts/form.js";
import { goalButtons, isElsewhere, isOpen, ring, stateOf } from "../parts/goal.js";
import { badge, empty, link, prose } from "../parts/layout.js";
import { streamedCounts } from "../parts/streaming.js";
import { address, read, redraw, varied } from "../view.js";
import { beginGoal } from "./goal_form.js";

const TURNS_SHOWN = 30;
/** A turn with this many tool calls counts as long work. */
const LONG_WORK_CALLS = 5;
const DECLINED = "tend.declined";

/**
 * The replies to chat commands. They are kept here because no transcript stores them.
 * @type {{key: string, at: string, asked: string, text: string}[]}
 */
let replies = [];

/** @type {(key: string, text: string) => Promise<void>} */
async function say(key, text) {
  const [, agent = "", session] = /^([^/]+)\/(.+)$/.exec(key) ?? [];
  if (/^\s*[/!]/.test(text)) {
    try {
      const { now } = await call("get", "/status");
      const reply = await call("post", "/agents/{agent}/command", { agent }, { text, session });
      if (/^\s*.new\b/i.test(text)) replies = replies.filter((reply) => reply.key !== key);
      replies.push({ key, at: now, asked: text, text: reply.text });
      return;
    } catch (error) {
      // An error about `text` means that the text only looked like a command, so it is sent as a message.
      if (Problem.of(error).key !== "text") throw error;
    }
  }
  await call("post", "/agents/{agent}/chat", { agent }, { text, session });
}

/** @param {string} key */
function composer(key) {
  const entry = field({ key: "text", label: "Message", lines: 1 });
  const box = /** @type {HTMLTextAreaElement} */ (find("textarea", entry));
  let sending = Promise.resolve();
  /** @type {(text: string, error: unknown) => void} */
  const giveBack = (text, error) => {
    box.value = [text, box.value].filter(Boolean).join("\n");
    box.dispatchEvent(new Event("input", { bubbles: true }));
    mark(entry, Problem.of(error));
  };
  /**
   * Sends a message. The box is cleared at once for the next message, and messages are sent in order.
   * @param {Record<string, string>} values
   */
  const send = async ({ text = "" }) => {
    if (!text.trim()) return;
    box.value = "";
    find(".log").scrollTop = 0;
    sending = sending
      .then(() => say(key, text))
      .then(
        () => void read(),
        (error) => giveBack(text, error),
      );
  };
  const element = form("form.composer", send, entry, submit("Send"));
  box.placeholder = "Write a message, or /help";
  box.dataset.slash = "";
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
    event.preventDefault();
    element.requestSubmit();
  });
  return element;
}

/** @type {(key: string, session: Api.SessionDetail | null) => Child} */
function offer(key, session) {
  const turn = session?.transcript.at(-1);
  const calls = turn?.entries.filter((entry) => "tool" in entry).length ?? 0;
  const declined = `${DECLINED} ${key}`;
  if (turn?.origin !== "chat" || calls < LONG_WORK_CALLS || localStorage.getItem(declined) === turn.run) return null;
  const decline = () => {
    localStorage.setItem(declined, turn.run);
    redraw();
  };
  return h(
    "aside.offer",
    h("p", h("strong", "That was long work. "), "As a goal, it goes on by itself until it is proven done."),
    h(
      "div.tools",
      h("button.primary", { type: "button", onclick: () => beginGoal(key, turn.said ?? "") }, "Make it a goal"),
      h("button", { type: "button", onclick: decline }, "Dismiss"),
    ),
  );
}

/** @type {(key: string, keys: string[]) => Child} */
function picker(key, keys) {
  const onchange = (/** @type {Event} */ { target }) => {
    location.hash = address(["chat", /** @type {HTMLSelectElement} */ (target).value]);
  };
  const options = [...new Set([...keys, key])].map((one) =>
    h("option", { "data-key": one, selected: one === key }, one),
  );
  return options.length > 1 && h("select", { "aria-label": "Conversation", onchange }, options);
}

/** @type {(agent: Api.AgentView | undefined, goal: Api.GoalView | undefined) => Child} */
function doing(agent, goal) {
  if (!goal) return agent?.acp ? "An outside agent" : (agent?.model ?? "No model");
  return [
    badge(stateOf(goal)),
    " ",
    link(["goals", goal.id], brief(goal.objective, 60)),
    " · ",
    prose(capital(goal.execution.reason)),
  ];
}

/** @type {Page} */
export async function chat({ names: [key = "main/main"], query, status }) {
  const [limit, streamed] = [Number(query.get("turns")) || TURNS_SHOWN, streamedCounts()];
  const [session, agents, sessions, allGoals, approvals] = await Promise.all([
    call("get", "/sessions/{session}", { session: key, limit }).catch(absent),
    call("get", "/agents"),
    call("get", "/sessions"),
    call("get", "/goals", { session: key, limit: 10 }),
    status.approvals ? call("get", "/approvals") : null,
  ]);
  const blocker = session?.in_doubt ?? session?.tombstoned_by;
  const lost = blocker ? await call("get", "/tasks/{id}", { id: blocker }).catch(absent) : null;
  const name = key.split("/")[0] ?? "";
  const [agent, goals] = [agents.items.find((agent) => agent.name === name), goalsIn(session, allGoals.items)];
  const lastAt = Date.parse(session?.transcript.at(-1)?.at ?? "");
  const goal = goals.find((goal) => isOpen(goal) || Date.parse(goal.ended_at ?? "") >= lastAt);
  const keys = [...agents.items.map(({ name }) => `${name}/main`), ...sessions.items.map(({ session }) => session)];
  const isBusy = session?.unfinished.some(({ status }) => status === "running" || status === "waiting");
  const welcome =
    agent?.model || agent?.acp
      ? "Nothing has been said here yet."
      : "This agent has no model. Add one under `[models]` in the config.";
  return () => {
    const answers = replies
      .filter((reply) => reply.key === key)
      .map(({ at, asked, text }) => ({
        at,
        node: h("div.turn", { "data-key": at }, bubble("person", asked), bubble("tend", prose(text))),
      }));
    const said = conversation(session, goals, answers, streamed);
    const waiting = [
      approvals?.items.filter(({ session }) => session === key).map(approvalItem),
      lost?.resolution === null && lostItem(lost),
    ];
    const earlier =
      session &&
      session.turns > limit &&
      h("a.earlier", { href: varied({ turns: String(limit + TURNS_SHOWN) }) }, "Earlier turns");
    return h(
      "section.chat",
      h(
        "header",
        ring(capital([...name][0] ?? ""), goal),
        h("div.what", h("h1", name), h("p.faint", doing(agent, goal))),
        h(
          "div.tools",
          goal && goalButtons(goal, true),
          isBusy && !goal && action("Stop", () => say(key, "/stop")),
          picker(key, keys),
        ),
      ),
      h(
        "div.log",
        { role: "log", tabindex: 0, "aria-label": "Messages" },
        h("div.turns", earlier, said.length ? said : empty(prose(welcome)), h("ul.troubles", waiting)),
      ),
      isElsewhere(key)
        ? h("p.faint", "This conversation takes place in a channel. Write there.")
        : [!isBusy && !goals.some(isOpen) && offer(key, session), composer(key)],
    );
  };
}
