// The page of one job: its history, why it is as it is, its definition and its runs.

import { absent, call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { hasDraft } from "../../core/drafts.js";
import { capital, commandText, dotted, exact, inZone, rough, spaced, span, written } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { address, go } from "../../core/router.js";
import { action } from "../../parts/actions.js";
import { dryRunButton, runNowButton, switchButton } from "../../parts/buttons.js";
import {
  badge,
  card,
  choice,
  empty,
  facts,
  heading,
  linkButton,
  pager,
  prose,
  tone,
  trail,
  unready,
  when,
  why,
} from "../../parts/layout.js";
import { runTable } from "../../parts/lists.js";
import { exactText } from "../../parts/text/tool_call.js";
import { jobState, loneLine, REACHES } from "../../parts/timeline.js";
import { JobLinks } from "./graph.js";
import { draftName, labelOf, PAYLOADS, useJobKeys } from "./keys.js";

const A_PAGE = 30;

/** @param {Api.JobView} job */
function tools(job) {
  const { name, source } = job;
  const remove = () => call("delete", "/jobs/{name}", { name }).then(() => go("#/jobs"));
  const removal = { ask: `Remove ${name}? Its history stays.`, done: `${name} is removed.` };
  return [
    runNowButton(job),
    dryRunButton(job),
    switchButton(job),
    source === "heartbeat" && linkButton("Scratch", address(["heartbeat"], { agent: name.split(":")[1] })),
    (source === "cli" || source === "agent") && [
      linkButton(hasDraft(draftName(name)) ? "Edit (unsaved draft)" : "Edit", address(["jobs", name, "edit"])),
      action("Remove", remove, { kind: "danger", ...removal }),
    ],
  ];
}

/**
 * Draws a bar for each run that did its work, as high as its duration and coloured by its outcome.
 * @param {Api.Run[]} runs
 */
function durations(runs) {
  const worked = runs.toReversed().flatMap(({ id, shown_as, status, started_at, ended_at, dry_run }) => {
    if (!started_at || !ended_at || dry_run) return [];
    return [{ id, word: shown_as ?? status, at: started_at, ms: Date.parse(ended_at) - Date.parse(started_at) }];
  });
  const [first, last] = [worked[0], worked.at(-1)];
  if (!first || !last) return null;
  const lengths = worked.map(({ ms }) => ms).sort((one, other) => one - other);
  const [usual, longest] = [lengths[lengths.length >> 1] ?? 0, Math.max(lengths.at(-1) ?? 0, 1)];
  const bars = worked.map(({ id, word, at, ms }) =>
    h(
      "li",
      // The list of runs below has the same links, for a keyboard or a thumb.
      h(
        "a",
        { href: address(["runs", id]), title: dotted(spaced(word), span(ms), exact(at)), tabindex: -1 },
        h(`i.${tone(word)}`, { style: `height: ${(100 * ms) / longest}%` }),
      ),
    ),
  );
  const levels = [longest, longest / 2, 0].map((level) => h("span", span(level)));
  return card(
    "Durations",
    h(
      "figure.chart.low",
      { "aria-hidden": "true" },
      h("div.scale", levels),
      h("ol.bars", bars),
      h("div.days", h("span", rough(first.at)), worked.length > 1 && h("span", rough(last.at))),
    ),
    h("span.faint", `Usually ${span(usual)}, at most ${span(longest)}`),
  );
}

/** @type {(job: Api.JobView, keys: Api.JobKey[]) => Child} */
function definition(job, keys) {
  const owners = { config: "the config file, where it is changed", heartbeat: "the config file", cli: "you" };
  const values = new Map(Object.entries(job));
  /** @type {(key: string, value: unknown) => Child} */
  const shown = (key, value) => {
    if (PAYLOADS.includes(key)) return exactText(Array.isArray(value) ? commandText(value) : written(value));
    return key === "description" ? written(value) : h("code", written(value));
  };
  const set = keys.filter(({ name }) => name !== "enabled" && values.has(name));
  const upcoming = job.upcoming.map((at) => h("p", inZone(at, job.zone), h("span.faint", " ", when(at))));
  return facts([
    ["Runs", capital(job.schedule ?? "")],
    ...set.map(({ name }) => /** @type {[string, Child]} */ ([labelOf(name), shown(name, values.get(name))])),
    ["Next", upcoming.length > 0 && upcoming],
    ["Last call", job.calls && (when(job.calls.last_call_at) || "none yet")],
    ["Started", when(job.calls?.started_at)],
    ["Next call", job.calls && (job.calls.is_silent ? "overdue" : when(job.calls.due_at))],
    ["Alert", when(job.calls?.alert_at)],
    ["Results go to", !values.has("to") && (job.route ?? "nobody")],
    ["If missed", prose(capital(job.if_missed))],
    ["Defined by", job.source === "agent" ? `agent ${job.created_by}` : owners[job.source]],
    ["File", job.file && h("code", job.file)],
  ]);
}

/** @param {Place} place */
export function JobPage({ names: [name = ""], query }) {
  const [past, cursor] = [query.get("past"), query.get("cursor")];
  const { data: keys = [] } = useJobKeys();
  const { data, problem } = useRead(
    () =>
      Promise.all([
        // A deleted job still has a history, so `not_found` is not an error here.
        call("get", "/timeline", { job: name, past }).catch(absent),
        call("get", "/jobs/{name}/runs", { name, cursor, brief: true, limit: A_PAGE }),
        call("get", "/why/{subject}", { subject: name }).catch(absent),
      ]),
    [past, cursor],
    (event, data) =>
      (event.kind === "run" && event.job === name) ||
      (event.kind === "job" && event.name === name) ||
      (event.kind === "message" && data?.[1].items.some(({ delivery }) => delivery === "pending")),
    { isList: true },
  );
  if (!data) return unready(problem);
  const [timeline, runs, explanation] = data;
  const job = timeline?.items[0]?.job;
  const state = job ? jobState(job) : "no longer scheduled";
  return [
    heading(trail("jobs", name, state && badge(state)), job && tools(job)),
    job?.warnings.map((text) => h("p.notice.warn", prose(capital(text)))),
    timeline && card("Timeline", loneLine(timeline), choice("Period", "past", REACHES)),
    durations(runs.items),
    h("div.pair", explanation && why(explanation), job && card("Definition", definition(job, keys))),
    h(JobLinks, { name }),
    card(
      "Runs",
      runs.items.length ? runTable(runs.items, true) : empty("It has not run yet."),
      h("a", { href: address(["runs"], { job: name }) }, "Filter them"),
    ),
    pager(runs),
  ];
}
