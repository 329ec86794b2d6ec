// The job pages show all jobs on a timeline, and a single job with its runs.

import { absent, call } from "../api.js";
import { h } from "../dom.js";
import { capital, inZone, spaced, written } from "../format.js";
import { action } from "../parts/actions.js";
import { jobButtons } from "../parts/buttons.js";
import { badge, card, choice, empty, facts, heading, link, pager, prose, when, why } from "../parts/layout.js";
import { runTable } from "../parts/lists.js";
import { jobLines, onAxis, PAYLOADS, REACHES, strip } from "../parts/timeline.js";
import { address, refresh, varied } from "../view.js";
import { jobKeys } from "./job_keys.js";

const A_PAGE = 40;

/** @param {string} value */
function searchBox(value) {
  const oninput = (/** @type {Event} */ { target }) => {
    history.replaceState(null, "", varied({ search: /** @type {HTMLInputElement} */ (target).value }));
    refresh();
  };
  return h("input", {
    type: "search",
    placeholder: "Find a job",
    "aria-label": "Find a job",
    "data-slash": true,
    value,
    oninput,
  });
}

/** @type {Page} */
export async function jobs({ query }) {
  const [search, disabled] = [query.get("search") ?? "", query.has("disabled")];
  const asked = { all: true, search, disabled, past: query.get("past"), cursor: query.get("cursor"), limit: A_PAGE };
  const timeline = await call("get", "/timeline", asked);
  const none =
    search || disabled ? "No job matches." : "There is no job yet. Add one here, or declare it in the config.";
  return () => [
    heading("Jobs", h("a.button.primary", { href: "#/jobs/new/job" }, "Add a job")),
    h("div.filters", searchBox(search), choice("disabled", { All: "", Disabled: "true" }), choice("past", REACHES)),
    h("section.card", timeline.items.length ? jobLines(timeline) : empty(none)),
    pager(timeline),
  ];
}

/** @param {Api.JobView} job */
function tools(job) {
  const { name, source } = job;
  const remove = async () => {
    await call("delete", "/jobs/{name}", { name });
    location.hash = "#/jobs";
  };
  return [
    jobButtons(job),
    source === "heartbeat" && h("a.button", { href: "#/heartbeat" }, "Scratch"),
    (source === "cli" || source === "agent") && [
      h("a.button", { href: address(["jobs", name, "edit"]) }, "Edit"),
      action("Remove", remove, {
        kind: "danger",
        ask: `Remove ${name}? Its history stays.`,
        done: `${name} is removed.`,
      }),
    ],
  ];
}

/** @type {(job: Api.JobView, keys: string[]) => HTMLElement} */
function definition(job, keys) {
  const owners = { config: "the config file, where it is changed", heartbeat: "the config file", cli: "you" };
  const [values, isPayload] = [
    new Map(Object.entries(job)),
    (/** @type {string} */ key) => PAYLOADS.some((one) => one === key),
  ];
  const set = keys.filter((key) => key !== "enabled" && values.has(key));
  return facts([
    ...set.map(
      (key) => /** @type {[string, Child]} */ ([key, h(isPayload(key) ? "pre" : "code", written(values.get(key)))]),
    ),
    [
      "Next",
      job.upcoming.length > 0 && job.upcoming.map((at) => h("p", inZone(at, job.zone), h("span.faint", " ", when(at)))),
    ],
    ["Last call", job.calls && (when(job.calls.last_call_at) || "none yet")],
    ["Started", job.calls && when(job.calls.started_at)],
    ["Next call", job.calls && (job.calls.is_silent ? "overdue" : when(job.calls.due_at))],
    ["Alert", job.calls && when(job.calls.alert_at)],
    ["Results go to", job.route ?? "nobody"],
    ["If missed", prose(job.if_missed)],
    ["Defined by", job.source === "agent" ? `agent ${job.created_by}` : owners[job.source]],
    ["File", job.file && h("code", job.file)],
    ["Warnings", job.warnings.length > 0 && job.warnings.map((text) => h("p", prose(capital(text))))],
  ]);
}

/** @type {Page} */
export async function job({ names: [name = ""], query }) {
  const [timeline, runs, explanation, keys] = await Promise.all([
    // A deleted job still has a history, so `not_found` is not an error here.
    call("get", "/timeline", { job: name, past: query.get("past") }).catch(absent),
    call("get", "/jobs/{name}/runs", { name, cursor: query.get("cursor"), limit: 20 }),
    call("get", "/why/{subject}", { subject: name }).catch(absent),
    jobKeys(),
  ]);
  const line = timeline?.items[0];
  const state = line
    ? line.job.disabled_reason && `disabled: ${spaced(line.job.disabled_reason)}`
    : "no longer scheduled";
  return () => [
    heading(
      [link(["jobs"], "Jobs"), h("span.faint", "/"), h("span", name), state && badge(state)],
      line && tools(line.job),
    ),
    timeline &&
      line &&
      card("Timeline", h("div.alone", onAxis(timeline, h("div.line", strip(timeline, line)))), choice("past", REACHES)),
    h("div.pair", explanation && why(explanation), line && card("Definition", definition(line.job, Object.keys(keys)))),
    card("Runs", runs.items.length ? runTable(runs.items, true) : empty("It has not run yet.")),
    pager(runs),
  ];
}
