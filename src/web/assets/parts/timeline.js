// Draws a timeline for each job, with its past runs followed by its upcoming slots.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, dotted, exact, rough, spaced } from "../core/format.js";
import { isGatewayBusy, useRead } from "../core/reading.js";
import { address } from "../core/router.js";
import { useRef } from "../vendor/hooks.js";
import { dryRunButton, runNowButton, switchButton } from "./buttons.js";
import { badge, link, tone, when } from "./layout.js";

/** A long run is drawn where it began, which may be in a cell that was kept, so all are read again after this long. */
const KEEP_CELLS_MS = 300_000;

/** @type {Partial<Record<Api.DisabledReason, string>>} */
const DISABLED_BY = { operator: "by you", definition: "by its keys", failures: "by failures" };

export const REACHES = { Hour: "1h", Day: "", Week: "7d" };

/**
 * Returns whether an event is about one of the timeline's jobs.
 * @type {(event: Api.StreamEvent, timeline: Api.Timeline | null | undefined) => boolean}
 */
function concernsTimeline(event, timeline) {
  const name = event.kind === "run" ? event.job : event.kind === "job" ? event.name : null;
  if (!name) return false;
  if (!timeline || timeline.items.some(({ job }) => job.name === name)) return true;
  // The job may be new, and belong on this page of the list, which is ordered by name.
  return event.kind === "job" && (!timeline.next || name < timeline.next);
}

/**
 * Reads a timeline of many jobs, which may have thousands of runs each. While the gateway is busy, this mostly reads
 * only the cells from the last read on, and keeps the earlier ones.
 * @param {Named<"get", "/timeline">} asked
 */
export function useTimeline(asked) {
  const question = JSON.stringify(asked);
  const last = useRef(/** @type {{question: string, timeline: Api.Timeline, wholeAt: number} | null} */ (null));
  const read = async () => {
    const known = last.current;
    const canKeep =
      known?.question === question && isGatewayBusy() && performance.now() - known.wholeAt < KEEP_CELLS_MS;
    const since = canKeep ? startOfPresentCell(known.timeline) : null;
    const timeline = await call("get", "/timeline", { ...asked, since });
    if (known && since) addEarlierRuns(timeline, known.timeline, since);
    last.current = { question, timeline, wholeAt: known && since ? known.wholeAt : performance.now() };
    return timeline;
  };
  return useRead(read, [question], concernsTimeline, { isList: true });
}

/** @param {Api.Timeline} timeline */
function startOfPresentCell({ from, now, until, cells }) {
  const cell = (Date.parse(until) - Date.parse(from)) / cells;
  return new Date(Date.parse(now) - ((Date.parse(now) - Date.parse(from)) % cell)).toISOString();
}

/** @type {(timeline: Api.Timeline, known: Api.Timeline, since: string) => void} */
function addEarlierRuns({ items, from }, known, since) {
  const isEarlier = (/** @type {Api.TimelineMark} */ { at }) =>
    Date.parse(at) >= Date.parse(from) && Date.parse(at) < Date.parse(since);
  for (const line of items) {
    line.past.unshift(...(known.items.find(({ job }) => job.name === line.job.name)?.past.filter(isEarlier) ?? []));
  }
}

/** @param {Api.JobView} job */
export function jobState({ enabled, disabled_reason, shown_as, calls }) {
  if (!enabled) return disabled_reason === "done" ? "done" : "disabled";
  return calls?.is_silent ? "silent" : shown_as;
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

/** @type {(timeline: Api.Timeline, line: Api.TimelineRow) => Child} */
function strip(timeline, { past, coming }) {
  const { cell } = scale(timeline);
  const runs = past.map(({ run, shown_as, at, count }) => {
    const title = dotted(spaced(shown_as), exact(at), count > 1 && `the worst of ${counted(count, "run")}`);
    // These links are a shortcut for a mouse. A keyboard or a thumb reaches the runs through the job's list of runs.
    return h(`a.${tone(shown_as)}`, { href: address(["runs", run]), title, style: cell(at), tabindex: -1 });
  });
  const taken = new Set(past.map(({ at }) => cell(at)));
  const slots = coming.map((at) => !taken.has(cell(at)) && h("i", { title: `due ${exact(at)}`, style: cell(at) }));
  return h("div.strip", { "aria-hidden": "true" }, runs, slots);
}

/** @type {(timeline: Api.Timeline, lines: Child) => Child} */
function onAxis(timeline, lines) {
  const { from, now, until, cells } = timeline;
  const style = `--cells: ${cells}; --now: ${(100 * scale(timeline).share(now)).toFixed(2)}%`;
  const edge = (/** @type {string} */ at) => h("span", rough(at));
  const axis = h("div.axis", { "aria-hidden": "true" }, edge(from), h("b", "now"), edge(until));
  return h("div.timeline", { style }, h("div.line.head", axis), lines);
}

/**
 * Draws the timeline of one job, without its name.
 * @param {Api.Timeline} timeline
 */
export const loneLine = (timeline) =>
  h(
    "div.alone",
    onAxis(
      timeline,
      timeline.items.map((line) => h("div.line", strip(timeline, line))),
    ),
  );

/** @param {Api.JobView} job */
function nextTime({ calls, next_at, disabled_reason }) {
  if (disabled_reason) return disabled_reason !== "done" && (DISABLED_BY[disabled_reason] ?? spaced(disabled_reason));
  if (!calls?.is_silent) return when(calls ? calls.due_at : next_at);
  return calls.last_call_at ? ["called ", when(calls.last_call_at)] : "never called";
}

/** @param {Api.Timeline} timeline */
export function jobLines(timeline) {
  /** @param {Api.TimelineRow} line */
  const row = (line) => {
    const { job } = line;
    const [state, about] = [jobState(job), dotted(job.schedule, job.description)];
    return h(
      "div.line.job-line",
      { key: job.name },
      h("div.name", link(["jobs", job.name]), h("span.faint", { title: about }, about)),
      strip(timeline, line),
      h("div.next", state && badge(state), h("span.faint", nextTime(job))),
      h("div.tools", runNowButton(job), dryRunButton(job), switchButton(job)),
    );
  };
  return onAxis(timeline, timeline.items.map(row));
}
