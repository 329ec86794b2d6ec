// Draws a goal's progress ring, buttons and card.

import { ASKER, call } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, capital, compact, money } from "../core/format.js";
import { address } from "../core/router.js";
import { action } from "./actions.js";
import { badge, link, meter, prose, tone, when } from "./layout.js";

/** @param {Api.GoalView} goal */
export const isOpen = ({ ended_at }) => ended_at === null;

/** @param {Api.GoalView} goal */
export const stateOf = ({ status, execution }) =>
  status !== "active"
    ? status
    : execution.part === "evaluation"
      ? "evaluating"
      : execution.waits_for === "reply"
        ? "waiting"
        : status;

/**
 * Returns whether the session belongs to a chat on a channel. Only the members of that chat can write to it.
 * @param {string} session
 */
export const isElsewhere = (session) => session.includes(":");

/** @param {Api.GoalView} goal */
const percent = ({ status, score }) => Math.round(100 * (status === "completed" ? 1 : (score ?? 0)));

/** @type {(centre: string, goal: Api.GoalView | undefined) => Child} */
export function ring(centre, goal) {
  if (!goal) return h("span.avatar", h("span", centre));
  const [state, circle] = [stateOf(goal), { cx: 22, cy: 22, r: 20, pathLength: 100 }];
  const label = `The goal is ${state}, at ${percent(goal)}%`;
  const arc = Math.max(percent(goal), state === "evaluating" ? 25 : 4);
  return h(
    `span.avatar.${tone(state)}`,
    { "data-goal": state, role: "img", "aria-label": label, title: label },
    h(
      "svg",
      { "aria-hidden": "true", viewBox: "0 0 44 44" },
      h("circle", circle),
      h("circle.arc", circle, { "stroke-dasharray": `${arc} 100` }),
    ),
    h("span", centre),
  );
}

/**
 * `isAnsweredHere` says that the page itself shows the goal's question or request.
 * @type {(goal: Api.GoalView, isAnsweredHere?: boolean) => Child}
 */
export function goalButtons({ id, status, execution: { waits_for } }, isAnsweredHere = false) {
  return [
    (waits_for === "reply" || waits_for === "approval") &&
      !isAnsweredHere &&
      h("a.button.primary", { href: address(["goals", id]) }, "Answer"),
    (waits_for === "resume" || waits_for === "follow_up") &&
      action("Resume", () => call("post", "/goals/{id}/resume", { id }, ASKER), { kind: "primary" }),
    status === "active" && action("Pause", () => call("post", "/goals/{id}/pause", { id }, ASKER)),
    status === "exhausted" &&
      action("Extend", () => call("post", "/goals/{id}/extend", { id }, ASKER), {
        ask: "Add the turns and calls that a new goal gets? For other amounts, open the goal.",
      }),
  ];
}

/** @type {(passed: boolean | null, text: Child, evidence?: Child) => Child} */
function item(passed, text, evidence) {
  const [sign, word, kind] = passed
    ? ["✓", "passed", "good"]
    : passed === null
      ? ["", "open", "idle"]
      : ["✕", "failed", "bad"];
  return h("li", h(`span.tick.${kind}`, { role: "img", "aria-label": word }, sign), h("div", text, evidence));
}

/** @param {Api.GoalView} goal */
function budget({ budget, turns_used, calls_used, tokens_used, cost_used }) {
  return h(
    "div.meters",
    meter("Turns", turns_used, budget.turns, String),
    meter("Calls", calls_used, budget.calls, String),
    meter("Tokens", tokens_used, budget.tokens, compact),
    (cost_used !== null || budget.cost !== null) && meter("Cost", cost_used ?? 0, budget.cost, money),
    budget.until && h("div.meter", h("span", "Deadline"), h("span.figure", when(budget.until))),
  );
}

/** @type {(goal: Api.GoalView, isAlone?: boolean) => Child} */
export function goalCard(goal, isAlone = false) {
  const { id, objective, execution, checks, criteria, gap } = goal;
  const checklist = [
    checks.map(({ command, passed }) => item(passed, h("code", command))),
    criteria.map(({ text, passed, step, evidence }) =>
      item(passed || null, text, evidence && h("p.faint", step !== null && `Step ${step}: `, evidence)),
    ),
  ];
  return h(
    "article.card.goal",
    { key: id },
    h(
      "div.goal-head",
      ring(goal.score === null && goal.status !== "completed" ? "–" : `${percent(goal)}%`, goal),
      h(
        "div.what",
        h("h2", isAlone ? objective : link(["goals", id], brief(objective, 200))),
        h(
          "p.faint",
          badge(stateOf(goal)),
          " ",
          prose(capital(execution.reason)),
          execution.until && [". The wait ends ", when(execution.until)],
        ),
      ),
      h("div.tools", goalButtons(goal, isAlone)),
    ),
    checks.length + criteria.length > 0 && h("ul.checklist", checklist),
    gap &&
      goal.status !== "completed" &&
      h("p.gap", h("strong", "Still missing: "), prose(isAlone ? gap : brief(gap, 300))),
    budget(goal),
  );
}

/**
 * Returns whether an event changes a goal, or the run that is working for it.
 * @type {(event: Api.StreamEvent, goal: Api.GoalView) => boolean}
 */
export function concernsGoal(event, { id, session, execution }) {
  if (event.kind === "goal") return event.id === id;
  if (event.kind === "run") return event.id === execution.run || event.session === session;
  return (event.kind === "tool" || event.kind === "approval") && event.run === execution.run;
}
