// The jobs page has three views: all jobs on a timeline, the coming week, and the graph of locks and joins.

import { h } from "../../core/dom.js";
import { useSettled } from "../../core/reading.js";
import { choice, empty, filterBox, heading, linkButton, loaded, pager } from "../../parts/layout.js";
import { jobLines, REACHES, useTimeline } from "../../parts/timeline.js";
import { Links } from "./graph.js";
import { Week } from "./week.js";

const A_PAGE = 40;
const VIEWS = { Timeline: "", "Next week": "week", "Locks and joins": "links" };
const GROUPS = { All: "", "On duty": "enabled", Disabled: "disabled", Outside: "expecting" };

/** @param {{query: URLSearchParams}} props */
function Timeline({ query }) {
  const [search, past, cursor] = [useSettled(query.get("search") ?? ""), query.get("past"), query.get("cursor")];
  const group = /** @type {Named<"get", "/timeline">["group"]} */ (query.get("group"));
  const read = useTimeline({ all: true, search, group, past, cursor, limit: A_PAGE });
  const none =
    group === "expecting" && !search
      ? "No job expects calls. One with “expect” alerts you when work that runs elsewhere goes silent."
      : search || group
        ? "No job matches."
        : "There is no job yet. Add one here, or declare it in the config.";
  return [
    h(
      "div.filters",
      filterBox("Find a job", "search"),
      choice("Jobs", "group", GROUPS),
      h("div.roomy", choice("Period", "past", REACHES)),
    ),
    h(
      "section.card",
      { "aria-label": "Jobs" },
      loaded(read, (timeline) => (timeline.items.length ? jobLines(timeline) : empty(none))),
    ),
    pager(read.data),
  ];
}

/** @param {Place} place */
export function JobsPage({ query }) {
  const view = query.get("view");
  return [
    heading("Jobs", linkButton("Add a job", "#/jobs/new/job", "primary")),
    h("div.filters.tabs", choice("View", "view", VIEWS)),
    view === "week" ? h(Week, {}) : view === "links" ? h(Links, {}) : h(Timeline, { query }),
  ];
}
