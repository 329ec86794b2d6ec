// The page of one goal: what it waits for, the means to steer it, and its evidence, attempts and history.

import { ASKER, call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { brief, capital, spaced } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { address } from "../../core/router.js";
import { action, toast } from "../../parts/actions.js";
import { Approvals } from "../../parts/decisions.js";
import { FormView, field, refusal, useForm } from "../../parts/form.js";
import { concernsGoal, goalCard, isOpen } from "../../parts/goal.js";
import { card, Disclosure, empty, heading, link, linkButton, table, trail, unready, when } from "../../parts/layout.js";
import { attemptTable } from "../../parts/lists.js";
import { markdown } from "../../parts/text/markdown.js";
import { argumentList, describeCall, exactText, titledBlock } from "../../parts/text/tool_call.js";
import { amounts, budgetFields } from "./form.js";

/** @param {{id: string}} props */
function AnswerForm({ id }) {
  const form = useForm(`goal answer ${id}`, {}, ({ note }) => {
    if (!note?.trim()) throw refusal("write an answer first", "note");
    return call("post", "/goals/{id}/resume", { id }, { note, ...ASKER });
  });
  const fields = field(form, { key: "note", label: "Your answer", lines: 2 });
  return h(FormView, { form, fields, label: "Send the answer", kind: "padded" });
}

/** @param {{id: string}} props */
function CriterionForm({ id }) {
  const form = useForm(`goal criterion ${id}`, {}, ({ text = "" }) =>
    call("post", "/goals/{id}/criteria", { id }, { text, ...ASKER }),
  );
  const fields = field(form, { key: "text", label: "One more thing that must be true" });
  return h(FormView, { form, fields, label: "Add the criterion", kind: "padded" });
}

/** @param {{id: string}} props */
function BudgetForm({ id }) {
  const form = useForm(`goal budget ${id}`, {}, async (values) => {
    const budget = amounts(values);
    // The gateway would take an empty budget to mean all that a new goal gets.
    if (Object.keys(budget).length === 0)
      throw refusal("how much should be added? Fill in at least one", "budget.turns");
    await call("post", "/goals/{id}/extend", { id }, { budget, ...ASKER });
    toast("The budget is raised.");
  });
  return h(FormView, { form, fields: budgetFields(form), label: "Add to the budget", kind: "padded" });
}

/**
 * Splits the record of a call into the tool's name and its arguments. Any other record, such as that of a check or of
 * a call that was too long to keep whole, gives null.
 * @type {(record: string) => {name: string, given: unknown} | null}
 */
function parseCall(record) {
  const [, name = "", json = ""] = /^(\S+) (\{.*\})$/s.exec(record) ?? [];
  try {
    return { name, given: JSON.parse(json) };
  } catch {
    return null;
  }
}

/** @param {Api.Evidence} evidence */
function proof({ step, run, call, result }) {
  const parsed = parseCall(call);
  const [verb, subject] = parsed ? describeCall(parsed.name, parsed.given) : ["", call];
  const summary = [h("span.faint", `Step ${step}`), h("b", verb), h("code.clipped", brief(subject))];
  const content = () => [
    parsed ? argumentList(parsed.given) : exactText(call),
    titledBlock("Result", result),
    h("p.links", link(["runs", run], "Its run")),
  ];
  return h("li", { key: step }, h(Disclosure, { summary, content }));
}

/** @param {Api.GoalEvent[]} events */
const history = (events) =>
  table(events, ({ seq }) => String(seq), {
    "Event.lead": ({ kind }) => (kind === "followup_injected" ? "Asked to go on" : capital(spaced(kind))),
    "When.faint": ({ at }) => when(at),
    "Detail.wide": ({ text }) => brief(text, 400),
  });

/** @param {Place} place */
export function GoalPage({ names: [id = ""] }) {
  const { data, problem } = useRead(
    () =>
      Promise.all([
        call("get", "/goals/{id}", { id }),
        call("get", "/goals/{id}/execution/attempts", { id }),
        call("get", "/goals/{id}/events", { id }),
      ]),
    [],
    (event, data) => (data ? concernsGoal(event, data[0]) : event.kind === "goal"),
  );
  if (!data) return unready(problem);
  const [goal, attempts, events] = data;
  const { session, execution, evidence, answer } = goal;
  const complete = () => call("post", "/goals/{id}/complete", { id }, ASKER);
  const abandon = () => call("post", "/goals/{id}/abandon", { id }, ASKER);
  /** @param {Api.Approval} request */
  const isWanted = (request) => request.run === execution.run || request.session === session;
  return [
    heading(
      trail("goals", brief(goal.objective, 32)),
      linkButton("Conversation", address(["chat", session])),
      isOpen(goal) && [
        action("Mark as done", complete, { ask: "Complete this goal without proof?" }),
        action("Abandon", abandon, { kind: "danger", ask: "Abandon this goal for good?" }),
      ],
    ),
    goalCard(goal, true),
    isOpen(goal) && h("ul.card.troubles", h(Approvals, { isWanted })),
    execution.waits_for === "reply" && card("The agent has a question", h(AnswerForm, { id })),
    (isOpen(goal) || goal.status === "exhausted") &&
      h(
        "details.card",
        h("summary", h("h2", "Steer it")),
        isOpen(goal) && h(CriterionForm, { id }),
        h(BudgetForm, { id }),
      ),
    answer && card("The agent's last word", h("div.padded", markdown(answer))),
    card("Evidence", evidence.length ? h("ol.steps", evidence.map(proof)) : empty("No tool result is on record yet.")),
    attempts.items.length > 0 && card("Attempts", attemptTable(attempts.items)),
    card("History", history(events.items)),
  ];
}
