// The form for setting a goal, and the fields of a goal's budget.

import { ASKER, call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { capital } from "../../core/format.js";
import { address, go } from "../../core/router.js";
import { sessionParts, useAgents } from "../../parts/agents.js";
import { FormView, field, items, numeric, prefill, useForm } from "../../parts/form.js";
import { heading, linkButton } from "../../parts/layout.js";

const AMOUNTS = {
  turns: "Turns",
  calls: "Calls to a model",
  tokens: "Tokens",
  cost: "Cost",
  until: "Deadline, such as 8h",
};

/** @param {string | null} session */
const draftName = (session) => `new goal ${session ?? ""}`;

/** @type {(session: string, objective: string) => void} */
export function beginGoal(session, objective) {
  prefill(draftName(session), "objective", objective);
  go(address(["goals", "new"], { session }));
}

/** @param {import("../../parts/form.js").Form} form */
export const budgetFields = (form) =>
  h(
    "div.columns.narrow",
    Object.entries(AMOUNTS).map(([key, label]) => field(form, { key: `budget.${key}`, label, isCode: true })),
  );

/** @param {Record<string, string>} values */
export const amounts = (values) =>
  Object.fromEntries(
    Object.keys(AMOUNTS).flatMap((key) => {
      const text = values[`budget.${key}`]?.trim();
      return text ? [[key, key === "until" ? text : numeric(text)]] : [];
    }),
  );

/** @param {Place} place */
export function GoalFormPage({ query }) {
  const { data: agents = [] } = useAgents();
  const conversation = query.get("session");
  const { agent, session } = conversation ? sessionParts(conversation) : { agent: "main", session: undefined };
  const form = useForm(draftName(conversation), { agent }, async (values) => {
    const asked = {
      objective: values.objective,
      checks: items(values.checks),
      criteria: items(values.criteria),
      budget: amounts(values),
      agent: values.agent,
      cwd: values.cwd?.trim() || null,
      session,
    };
    const goal = await call("post", "/goals", {}, { ...asked, ...ASKER });
    go(address(session ? ["chat", goal.session] : ["goals", goal.id]));
  });
  const checks = "Commands that must exit with 0, one on each line. Tend runs them itself.";
  const criteria = "What must be true, one on each line. An evaluator judges them by the recorded tool results.";
  const choices = agents.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
  const fields = [
    field(form, { key: "objective", label: "Objective", lines: 3 }),
    field(form, { key: "checks", label: "Checks", hint: checks, lines: 2, isCode: true }),
    field(form, { key: "criteria", label: "Criteria", hint: criteria, lines: 2 }),
    h(
      "div.columns",
      !session && agents.length > 1 && field(form, { key: "agent", label: "Agent", choices }),
      field(form, { key: "cwd", label: "Folder", hint: "The agent's workspace unless given", isCode: true }),
    ),
    h("details", h("summary", "Budget"), budgetFields(form)),
  ];
  const back = linkButton("Back", address(conversation ? ["chat", conversation] : ["goals"]));
  return [
    heading("Set a goal"),
    h(FormView, { form, fields, label: "Set the goal", kind: "card.padded", buttons: back, labelOf: capital }),
  ];
}
