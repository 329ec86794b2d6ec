// Shows the coming week as `tend plan` predicts it: what would be skipped or kept waiting, and when each job works.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, dotted, inZone, now } from "../../core/format.js";
import { readAll, useRead } from "../../core/reading.js";
import { card, empty, link, loaded, prose, when } from "../../parts/layout.js";

/** @type {Record<Api.Mark, {tone: string, label: string} | null>} */
const MARKS = {
  nothing: null,
  starts: { tone: "good", label: "starts" },
  still_runs: { tone: "idle", label: "still runs" },
  waits: { tone: "warn", label: "waits" },
  skipped: { tone: "bad", label: "skipped or replaced" },
};

/** @type {(title: string, sentences: string[]) => Child} */
const sentenceCard = (title, sentences) =>
  sentences.length > 0 &&
  card(
    title,
    h(
      "ul.rows",
      sentences.map((text) => h("li", h("span", prose(text)))),
    ),
  );

/** @param {Api.WeekForecast} week */
function chart({ from, until, zone, jobs, more_jobs }) {
  const cells = jobs[0]?.marks.length ?? 0;
  /** @param {number} index */
  const startOf = (index) =>
    new Date(Date.parse(from) + (index * (Date.parse(until) - Date.parse(from))) / cells).toISOString();
  const days = Array.from({ length: cells }, (_, index) => inZone(startOf(index), zone, { weekday: "short" }));
  // A day's name stands where the day begins, unless the week ends too soon after that to hold it.
  const labels = days.map(
    (day, index) =>
      day !== days[index - 1] &&
      days[index + 5] === day &&
      h("span", { style: `grid-column: ${index + 1} / span 6` }, day),
  );
  /** @param {Api.JobWeek} job */
  const line = ({ name, slots, duration, marks }) => {
    const drawn = marks.map((word, index) => {
      const mark = MARKS[word];
      return (
        mark && h(`b.${mark.tone}`, { style: `grid-column: ${index + 1}`, title: `${mark.label}, ${days[index]}` })
      );
    });
    const about = dotted(slots > 0 && counted(slots, "slot"), duration && `takes ${duration}`);
    return h(
      "div.line",
      { key: name },
      h("div.name", link(["jobs", name]), h("span.faint", about)),
      h("div.strip", { "aria-hidden": "true" }, drawn),
    );
  };
  const legend = Object.values(MARKS).map((mark) => mark && h(`span.key.${mark.tone}`, mark.label));
  return [
    h(
      "div.timeline.week",
      { style: `--cells: ${cells}` },
      h("div.line.head", h("div.weekdays", { "aria-hidden": "true" }, labels)),
      jobs.map(line),
    ),
    h(
      "p.legend",
      legend,
      h("span", `Days are in ${zone}.`),
      more_jobs > 0 && h("span", `Not shown: ${counted(more_jobs, "job")}.`),
    ),
  ];
}

export function Week() {
  // A forecast is much work for the gateway, so a job's change, which every slot makes, does not renew it.
  const read = useRead(async () => ({ at: new Date(now()).toISOString(), ...(await call("get", "/forecast")) }), []);
  return loaded(read, (week) => [
    week.findings.length
      ? sentenceCard("Needs attention", week.findings)
      : week.jobs.length > 0 && h("p.notice.good", "Nothing is predicted to be skipped, kept waiting or over budget."),
    card(
      "The next seven days",
      week.jobs.length ? chart(week) : empty("No job is due in the next seven days."),
      h("span.faint", "Predicted ", when(week.at)),
      h("button", { type: "button", onClick: readAll }, "Predict again"),
    ),
    sentenceCard("Spend", week.spend),
    sentenceCard("Notes", week.notes),
  ]);
}
