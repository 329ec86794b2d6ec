// The list of runs. Its filters are in the address, so that a filtered list can be bookmarked and shared.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { useRead, useSettled } from "../../core/reading.js";
import { choice, empty, filterBox, heading, linkButton, loaded, pager } from "../../parts/layout.js";
import { runTable } from "../../parts/lists.js";

const A_PAGE = 40;
const JOBS_SUGGESTED = 20;
const OUTCOMES = {
  All: "",
  Running: "running",
  Waiting: "pending",
  Succeeded: "succeeded",
  Failed: "failures",
  Lost: "lost",
  Skipped: "skipped",
  Cancelled: "cancelled",
};
const GROUPS = ["failures", "pending", "unresolved"];

/**
 * Returns an instant on a day by the browser's time zone, which is the zone of the times in the list.
 * @type {(day: string | null, time: string) => string | null}
 */
function instant(day, time) {
  const date = new Date(`${day}T${time}`);
  // What is no date is passed on, for the gateway to reject.
  return Number.isNaN(date.getTime()) ? day : date.toISOString();
}

/** @type {(query: URLSearchParams, job: string) => Promise<Api.RunPage>} */
function read(query, job) {
  const outcome = query.get("outcome");
  const asked = {
    group: /** @type {Named<"get", "/tasks">["group"]} */ (GROUPS.includes(outcome ?? "") ? outcome : null),
    status: /** @type {Api.Status | null} */ (GROUPS.includes(outcome ?? "") ? null : outcome),
    since: instant(query.get("from"), "00:00:00"),
    until: instant(query.get("to"), "23:59:59.999"),
    cursor: query.get("cursor"),
    brief: true,
    limit: A_PAGE,
  };
  return job
    ? call("get", "/jobs/{name}/runs", { ...asked, name: job })
    : call("get", "/tasks", { ...asked, all: query.has("all") });
}

/** @param {Place} place */
export function RunsPage({ query }) {
  const job = useSettled(query.get("job")?.trim() ?? "");
  const page = useRead(
    () => read(query, job),
    [job, ...["outcome", "from", "to", "all", "cursor"].map((key) => query.get(key))],
    (event, page) =>
      (event.kind === "run" && (!job || event.job === job)) ||
      (event.kind === "message" && page?.items.some(({ delivery }) => delivery === "pending")),
    { isList: true },
  );
  const { data: jobs } = useRead(() => call("get", "/jobs", { all: true, search: job, limit: JOBS_SUGGESTED }), [job]);
  const isFiltered = ["job", "outcome", "from", "to"].some((key) => query.has(key));
  const names = jobs?.items.map(({ name }) => h("option", { value: name }));
  const outcomes = query.get("outcome") === "unresolved" ? { ...OUTCOMES, Unresolved: "unresolved" } : OUTCOMES;
  return [
    heading("Runs", !job && choice("Kinds of run", "all", { Tasks: "", "With chats and ticks": "true" })),
    h(
      "div.filters",
      choice("Outcome", "outcome", outcomes),
      filterBox("Job", "job", { type: "search", list: "job-names", "data-slash": "", autocapitalize: "off" }),
      h("datalist", { id: "job-names" }, names),
      h("label.inline", "From", filterBox("From", "from", { type: "date", max: query.get("to") })),
      h("label.inline", "To", filterBox("To", "to", { type: "date", min: query.get("from") })),
      isFiltered && linkButton("Clear", "#/runs"),
    ),
    h(
      "section.card",
      { "aria-label": "Runs" },
      loaded(page, ({ items }) =>
        items.length ? runTable(items) : empty(isFiltered ? "No run matches." : "Nothing has run yet."),
      ),
    ),
    pager(page.data),
  ];
}
