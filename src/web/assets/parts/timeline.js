// Draws a timeline for each job, with its past runs followed by its upcoming slots.

import { h } from "../dom.js";
import { brief, counted, dotted, exact, rough, spaced, written } from "../format.js";
import { address } from "../view.js";
import { jobButtons } from "./buttons.js";
import { badge, link, tone, when } from "./layout.js";

export const TRIGGERS = /** @type {const} */ ([
  "cron",
  "every",
  "at",
  "hook",
  "stream",
  "on_exit",
  "after",
  "gmail",
  "manual",
]);
export const PAYLOADS = /** @type {const} */ (["run", "prompt", "say", "event", "prompt_file"]);
export const REACHES = { Hour: "1h", Day: "", Week: "7d" };

/** @param {Api.JobView} job */
function trigger(job) {
  const key = TRIGGERS.find((key) => job[key]);
  if (job.expect) return `expect ${job.expect}`;
  if (!key || key === "hook" || key === "manual") return key ?? "";
  return `${spaced(key)} ${job.at?.endsWith("Z") ? exact(job.at) : brief(job.gmail?.account ?? written(job[key]), 60)}`;
}

/** @param {Api.Timeline} timeline */
function scale({ from, until, cells }) {
  const [start, length] = [Date.parse(from), Date.parse(until) - Date.parse(from)];
  /** @param {string} at */
  const share = (at) => Math.min(Math.max((Date.parse(at) - start) / length, 0), 0.9999);
  /** @param {string} at */
  const cell = (at) => `grid-column: ${Math.floor(share(at) * cells) + 1}`;
  return { share, cell };
}

/** @type {(timeline: Api.Timeline, line: Api.TimelineRow) => HTMLElement} */
export function strip(timeline, { past, coming }) {
  const { cell } = scale(timeline);
  const runs = past.map(({ run, status, at, count }) => {
    const title = dotted(spaced(status), exact(at), count > 1 && `the worst of ${counted(count, "run")}`);
    // These links are left out of the tab order. Keyboard users reach the runs through the job's list of runs.
    return h(`a.${tone(status)}`, { href: address(["runs", run]), title, style: cell(at), tabindex: -1 });
  });
  const taken = new Set(past.map(({ at }) => cell(at)));
  const slots = coming.map((at) => !taken.has(cell(at)) && h("i", { title: `due ${exact(at)}`, style: cell(at) }));
  const failures = past.filter(({ status }) => tone(status) === "bad").length;
  const label = `${counted(
    past.reduce((sum, { count }) => sum + count, 0),
    "run",
  )}${failures ? ", with failures" : ""}`;
  return h("div.strip", { role: "img", "aria-label": label }, runs, slots);
}

/** @type {(timeline: Api.Timeline, lines: Child) => HTMLElement} */
export function onAxis(timeline, lines) {
  const { from, now, until, cells } = timeline;
  const style = `--cells: ${cells}; --now: ${(100 * scale(timeline).share(now)).toFixed(2)}%`;
  const edge = (/** @type {string} */ at) => h("span", rough(at));
  const axis = h("div.axis", { "aria-hidden": "true" }, edge(from), h("b", "now"), edge(until));
  return h("div.timeline", { style }, h("div.line.head", axis), lines);
}

/** @param {Api.Timeline} timeline */
export function jobLines(timeline) {
  /** @param {Api.TimelineRow} line */
  const row = (line) => {
    const { name, description, enabled, disabled_reason, last_status, next_at, calls } = line.job;
    const state = enabled ? last_status : disabled_reason === "done" ? "done" : "disabled";
    return h(
      "div.line",
      { "data-key": name },
      h(
        "div.name",
        link(["jobs", name]),
        description && h("span.faint", { title: description }, description),
        h("span.faint", trigger(line.job)),
      ),
      strip(timeline, line),
      h("div.next", state && badge(state), h("span.faint", when(calls ? calls.due_at : next_at))),
      h("div.tools", jobButtons(line.job)),
    );
  };
  return onAxis(timeline, timeline.items.map(row));
}
