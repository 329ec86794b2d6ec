// The goals page shows all goals as cards.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { useRead } from "../../core/reading.js";
import { concernsGoal, goalCard } from "../../parts/goal.js";
import { choice, empty, heading, linkButton, loaded, pager } from "../../parts/layout.js";

const A_PAGE = 20;
const STATUSES = { All: "", Active: "active", Paused: "paused", Completed: "completed", Exhausted: "exhausted" };

/** @param {Place} place */
export function GoalsPage({ query }) {
  const [status, cursor] = [/** @type {Api.GoalStatus | null} */ (query.get("status")), query.get("cursor")];
  const page = useRead(
    () => call("get", "/goals", { status, cursor, limit: A_PAGE }),
    [status, cursor],
    (event, page) => event.kind === "goal" || page?.items.some((goal) => concernsGoal(event, goal)),
  );
  const none = "There is no goal yet. A goal keeps an agent at work until Tend has seen proof that it is done.";
  return [
    heading("Goals", linkButton("Set a goal", "#/goals/new", "primary")),
    h("div.filters", choice("Status", "status", STATUSES)),
    loaded(page, ({ items }) =>
      items.length
        ? items.map((goal) => goalCard(goal))
        : h("div.card", empty(status ? `No goal is ${status}.` : none)),
    ),
    pager(page.data),
  ];
}
