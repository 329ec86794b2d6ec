// The goal pages show all goals as cards, and a single goal with its evidence, attempts and history.

import { ASKER, call } from "../api.js";
import { h } from "../dom.js";
import { brief, spaced } from "../format.js";
import { action } from "../parts/actions.js";
import { field, form, submit } from "../parts/form.js";
import { goalCard, isOpen } from "../parts/goal.js";
import { block, card, choice, empty, heading, link, pager, table, when } from "../parts/layout.js";
import { attemptTable } from "../parts/lists.js";
import { address, read } from "../view.js";
import { amounts, budgetFields } from "./goal_form.js";

const STATUSES = { All: "", Active: "active", Paused: "paused", Completed: "completed", Exhausted: "exhausted" };

/** @type {Page} */
export async function goals({ query }) {
  const status = /** @type {Api.GoalStatus | null} */ (query.get("status"));
  const page = await call("get", "/goals", { status, cursor: query.get("cursor"), limit: 20 });
  const none = "There is no goal yet. A goal keeps an agent at work until Tend has seen proof that it is done.";
  return () => [
    heading("Goals", h("a.button.primary", { href: "#/goals/new" }, "Set a goal")),
    h("div.filters", choice("status", STATUSES)),
    page.items.map((goal) => goalCard(goal)),
    page.items.length === 0 && h("section.card", empty(status ? `No goal is ${status}.` : none)),
    pager(page),
  ];
}

/** @param {Api.GoalView} goal */
function steering(goal) {
  const { id } = goal;
  /** @type {(work: (values: Record<string, string>) => Promise<unknown>, fields: Child, label: string) => Child} */
  const order = (work, fields, label) => {
    /** @type {(values: Record<string, string>, element: HTMLFormElement) => Promise<void>} */
    const send = async (values, element) => {
      await work(values);
      element.reset();
      await read();
    };
    const element = form("form.padded", send, fields, submit(label));
    element.dataset.key = label;
    return element;
  };
  const criterion = order(
    ({ text = "" }) => call("post", "/goals/{id}/criteria", { id }, { text, ...ASKER }),
    field({ key: "text", label: "One more thing that must be true" }),
    "Add the criterion",
  );
  const extension = order(
    (values) => call("post", "/goals/{id}/extend", { id }, { budget: amounts(values), ...ASKER }),
    budgetFields(),
    "Add to the budget",
  );
  const answer = order(
    ({ note }) => call("post", "/goals/{id}/resume", { id }, { note, ...ASKER }),
    field({ key: "note", label: "Your answer", lines: 2 }),
    "Send the answer",
  );
  return [
    goal.execution.waits_for === "reply" && card("The agent has a question", answer),
    h("details.card", h("summary", h("h2", "Steer it")), isOpen(goal) && criterion, extension),
  ];
}

/** @param {Api.Evidence} evidence */
const proof = ({ step, run, call, result }) =>
  h(
    "li",
    { "data-key": step },
    h(
      "details",
      h("summary", h("b", `step ${step}`), h("code.clipped", brief(call))),
      h(
        "div.inside",
        h("h3", "Call"),
        block(call),
        h("h3", "Result"),
        block(result),
        h("p", link(["runs", run], "Its run")),
      ),
    ),
  );

/** @type {Page} */
export async function goal({ names: [id = ""] }) {
  const [goal, attempts, events] = await Promise.all([
    call("get", "/goals/{id}", { id }),
    call("get", "/goals/{id}/execution/attempts", { id }),
    call("get", "/goals/{id}/events", { id }),
  ]);
  const complete = () => call("post", "/goals/{id}/complete", { id }, ASKER);
  const abandon = () => call("post", "/goals/{id}/abandon", { id }, ASKER);
  const history = () =>
    table(events.items, ({ seq }) => String(seq), {
      "Event.lead": ({ kind }) => spaced(kind),
      "When.faint": ({ at }) => when(at),
      "Detail.wide": ({ text }) => brief(text, 400),
    });
  return () => [
    heading(
      [link(["goals"], "Goals"), h("span.faint", "/"), h("span", brief(goal.objective, 32))],
      h("a.button", { href: address(["chat", goal.session]) }, "Conversation"),
      isOpen(goal) && [
        action("Mark as done", complete, { ask: "Complete this goal without proof?" }),
        action("Abandon", abandon, { kind: "danger", ask: "Abandon this goal for good?" }),
      ],
    ),
    goalCard(goal, true),
    (isOpen(goal) || goal.status === "exhausted") && steering(goal),
    goal.answer && card("The agent's last word", h("p.padded.said", goal.answer)),
    card(
      "Evidence",
      goal.evidence.length ? h("ol.steps", goal.evidence.map(proof)) : empty("No tool result is on record yet."),
    ),
    attempts.items.length > 0 && card("Attempts", attemptTable(attempts.items)),
    card("History", history()),
  ];
}
