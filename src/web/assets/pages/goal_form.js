// The form for setting a goal.

import { ASKER, call } from "../api.js";
import { h } from "../dom.js";
import { field, form, items, numeric, submit } from "../parts/form.js";
import { heading } from "../parts/layout.js";
import { address } from "../view.js";

const AMOUNTS = {
  turns: "Turns",
  calls: "Calls to a model",
  tokens: "Tokens",
  cost: "Cost",
  until: "Deadline, such as 8h",
};

/** The objective to prefill. It is kept here because it is too long and too private for the URL. */
let offered = "";

/** @type {(session: string, objective: string) => void} */
export function beginGoal(session, objective) {
  offered = objective;
  location.hash = address(["goals", "new"], { session });
}

export const budgetFields = () =>
  h(
    "div.columns.narrow",
    Object.entries(AMOUNTS).map(([key, label]) => field({ key: `budget.${key}`, label, isCode: true })),
  );

/** @param {Record<string, string>} values */
export const amounts = (values) =>
  Object.fromEntries(
    Object.keys(AMOUNTS).flatMap((key) => {
      const text = values[`budget.${key}`]?.trim();
      return text ? [[key, key === "until" ? text : numeric(text)]] : [];
    }),
  );

/** @type {Page} */
export async function goalForm({ query }) {
  const agents = (await call("get", "/agents")).items.map(({ name }) => name);
  const conversation = query.get("session");
  const [, ofSession, session] = /^([^/]+)\/(.+)$/.exec(conversation ?? "") ?? [];
  /** @param {Record<string, string>} values */
  const set = async (values) => {
    const { objective, checks, criteria, agent = ofSession, cwd } = values;
    const asked = {
      objective,
      checks: items(checks),
      criteria: items(criteria),
      budget: amounts(values),
      agent,
      session,
    };
    const goal = await call("post", "/goals", {}, { ...asked, cwd: cwd?.trim() || null, ...ASKER });
    location.hash = address(session ? ["chat", goal.session] : ["goals", goal.id]);
  };
  const checks = "Commands that must exit with 0, one on each line. Tend runs them itself.";
  const criteria = "What must be true, one on each line. An evaluator judges them by the recorded tool results.";
  const fields = () => [
    field({ key: "objective", label: "Objective", lines: 3, value: session ? offered : "" }),
    field({ key: "checks", label: "Checks", hint: checks, lines: 2, isCode: true }),
    field({ key: "criteria", label: "Criteria", hint: criteria, lines: 2 }),
    h(
      "div.columns",
      !session && field({ key: "agent", label: "Agent", choices: agents, value: "main" }),
      field({ key: "cwd", label: "Folder", hint: "The agent's workspace unless given", isCode: true }),
    ),
    h("details", h("summary", "Budget"), budgetFields()),
  ];
  const cancel = () => h("a.button", { href: address(conversation ? ["chat", conversation] : ["goals"]) }, "Cancel");
  return () => [heading("Set a goal"), form("form.card.padded", set, fields(), [submit("Set the goal"), cancel()])];
}
