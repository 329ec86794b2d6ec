// Draws the jobs that follow one another or share a lock. Each job has a row of its own, so no line crosses a box.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { brief, dotted, spaced } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { address } from "../../core/router.js";
import { card, empty, link, loaded, tone } from "../../parts/layout.js";

const BOX = { width: 150, height: 44 };
const [COLUMN, ROW] = [BOX.width + 50, BOX.height + 10];
const MAX_NAME_CHARS = 17;
/** A larger group would be no picture that anyone could follow, and is listed instead. */
const MAX_JOBS_DRAWN = 30;

/** @typedef {{x: number, y: number}} Point */

/** @param {Api.LinkedJob} job */
const ties = ({ after, lock }) => dotted(after.length > 0 && `after ${after.join(" and ")}`, lock && `lock ${lock}`);

/**
 * Draws a line from the right of one box to the left of another. It stays in its own row until the last gap.
 * @type {(kind: string, from: Point, to: Point, offset: number) => Child}
 */
function edge(kind, from, to, offset) {
  const [y, endY, gap] = [from.y + BOX.height / 2 + offset, to.y + BOX.height / 2, COLUMN - BOX.width];
  const middle = to.x - gap / 2;
  const line = `M${from.x + BOX.width} ${y}H${to.x - gap}C${middle} ${y} ${middle} ${endY} ${to.x} ${endY}`;
  return h(`path.${kind}`, { d: kind === "follows" ? `${line}m-6 -4l6 4l-6 4` : line });
}

/** @type {(at: Point, name: string, detail: string) => Child} */
const box = ({ x, y }, name, detail) => [
  h("rect", { x, y, ...BOX, rx: 8 }),
  h("text", { x: x + 12, y: y + 19 }, brief(name, MAX_NAME_CHARS)),
  h("text.detail", { x: x + 12, y: y + 35 }, detail),
];

/** @type {(group: Api.LinkGroup, current?: string) => Child} */
function graph({ jobs }, current) {
  if (jobs.length > MAX_JOBS_DRAWN) {
    const rows = jobs.map((job) => h("li", link(["jobs", job.name]), h("span.faint", ties(job))));
    return h("ul.rows", rows);
  }
  const places = new Map(jobs.map(({ name, depth }, row) => [name, { x: depth * COLUMN, y: row * ROW }]));
  const placeOf = (/** @type {string} */ name) => places.get(name) ?? { x: 0, y: 0 };
  const columns = Math.max(...jobs.map(({ depth }) => depth)) + 1;
  const holders = [...Map.groupBy(jobs, ({ lock }) => lock)].filter(([lock]) => lock);
  const locks = holders.map(([lock, jobs]) => {
    const at = { x: columns * COLUMN, y: placeOf(jobs[jobs.length >> 1]?.name ?? "").y };
    return [
      jobs.map(({ name }) => edge("holds", placeOf(name), at, 10)),
      h("g.lock", box(at, lock ?? "", "lock: one at a time")),
    ];
  });
  const follows = jobs.map(({ name, after }) =>
    after.map((upstream) => places.has(upstream) && edge("follows", placeOf(upstream), placeOf(name), 0)),
  );
  const boxes = jobs.map((job) => {
    const { name, after, shown_as } = job;
    const detail = dotted(after.length > 1 && "join", shown_as ? spaced(shown_as) : "no run yet");
    return h(
      `a.${tone(shown_as ?? "")}`,
      { href: address(["jobs", name]), "aria-current": name === current && "true" },
      h("title", dotted(name, ties(job))),
      box(placeOf(name), name, detail),
    );
  });
  const [width, height] = [
    (columns - (locks.length ? 0 : 1)) * COLUMN + BOX.width + 4,
    (jobs.length - 1) * ROW + BOX.height + 4,
  ];
  return h("div.graph", h("svg", { width, height, viewBox: `-2 -2 ${width} ${height}` }, locks, follows, boxes));
}

/** @param {string | null} job */
const useLinks = (job) =>
  useRead(
    () => call("get", "/job-links", { job }),
    [job],
    (event, page) => {
      const name = event.kind === "run" ? event.job : event.kind === "job" ? event.name : null;
      const isShown = page?.items.some(({ jobs }) => jobs.some((linked) => linked.name === name));
      return isShown || (event.kind === "job" && (!job || name === job));
    },
    { isList: true },
  );

export function Links() {
  const none = "No job follows another with “after”, and no two jobs share a lock.";
  return loaded(useLinks(null), ({ items }) =>
    items.length ? items.map((group) => h("div.card", graph(group))) : h("div.card", empty(none)),
  );
}

/** @param {{name: string}} props */
export function JobLinks({ name }) {
  const group = useLinks(name).data?.items[0];
  return group && card("Locks and joins", graph(group, name));
}
