// The form for adding or editing a job. It shows only the keys that apply to the job's kind, as the gateway states them.

import { call, Problem } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { capital, inZone } from "../../core/format.js";
import { useRead, useSettled } from "../../core/reading.js";
import { address, go } from "../../core/router.js";
import { toast } from "../../parts/actions.js";
import { FormView, field, isAbout, refusal, useForm } from "../../parts/form.js";
import { heading, linkButton, prose, unready, when } from "../../parts/layout.js";
import {
  asText,
  asValue,
  COMMANDS,
  choicesOf,
  draftName,
  labelOf,
  PAYLOAD_NAMES,
  PAYLOADS,
  TRIGGERS,
  useJobKeys,
} from "./keys.js";
import { PICKERS, SUGGESTIONS } from "./pickers.js";

/** @typedef {import("../../parts/form.js").Values} Values */

/** The keys that decide a job's next times. */
const TIMING = ["at", "every", "cron", "timezone", "active_hours", "start", "offset", "exact", "stagger"];
const LONG = [...COMMANDS, "prompt", "say", "event", "env"];
const BROWSER_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const PROSE = ["description", "prompt", "say", "event"];
/** The keys that most jobs of a kind need. The others are folded away until they are set. */
const COMMON = ["timezone", "after_on", "expect", "match", "agent", "to"];
/** @type {Record<string, string>} */
const HOW_TYPED = { env: ". Write a NAME=value on each line", tools: ", with commas between" };

/** @param {Api.JobKey} key */
const schemaOf = ({ schema }) => /** @type {Schema} */ (schema);

/** @type {(keys: Api.JobKey[], job: Api.JobView | null) => Values} */
function savedValues(keys, job) {
  const set = new Map(Object.entries(job ?? {}).filter(([key]) => key !== "enabled"));
  return {
    ...Object.fromEntries(keys.map((key) => [key.name, asText(key.name, schemaOf(key), set.get(key.name))])),
    trigger: Object.keys(TRIGGERS).find((key) => set.get(key)) ?? "cron",
    payload: PAYLOADS.find((key) => set.has(key)) ?? (job ? "" : "run"),
  };
}

/**
 * Returns the keys that apply to the job as it is typed, which are the chosen trigger and payload and all that goes
 * with them.
 * @type {(keys: Api.JobKey[], values: Values, isNew: boolean) => Api.JobKey[]}
 */
function applicable(keys, values, isNew) {
  const chosen = [values.trigger, values.payload];
  /** @type {(name: string) => boolean} */
  const applies = (name) => {
    if (name in TRIGGERS || PAYLOADS.includes(name)) return chosen.includes(name);
    const needs = keys.find((key) => key.name === name)?.needs ?? [];
    return needs.length === 0 || needs.some((need) => applies(need) && (chosen.includes(need) || values[need]?.trim()));
  };
  return keys.filter(({ name }) => applies(name) && (isNew || name !== "enabled"));
}

/**
 * Returns the text of every key as it is to be saved. A key that does not apply is empty, unless it is in `saved` and
 * the job's kind is unchanged: the gateway allows a few keys in cases that `needs` does not cover.
 * @type {(keys: Api.JobKey[], values: Values, saved: Values, isNew: boolean) => Values}
 */
function textsToSave(keys, values, saved, isNew) {
  const shown = applicable(keys, values, isNew).map(({ name }) => name);
  const shownBefore = applicable(keys, saved, isNew).map(({ name }) => name);
  /** @param {string} name */
  const text = (name) => {
    if (!shown.includes(name)) return shownBefore.includes(name) ? "" : (saved[name] ?? "");
    return name === "manual" ? "true" : (values[name] ?? "");
  };
  return Object.fromEntries(keys.map(({ name }) => [name, text(name)]));
}

/** @type {(keys: Api.JobKey[], texts: Values, job: Api.JobView | null) => object} */
const body = (keys, texts, job) =>
  Object.fromEntries(
    keys.map((key) => [
      key.name,
      asValue(key.name, schemaOf(key), texts[key.name] ?? "", Reflect.get(job ?? {}, key.name)),
    ]),
  );

/** @param {Api.Preview} preview */
const previewBox = ({ schedule, upcoming, zone, warnings }) =>
  upcoming.length + warnings.length > 0 && [
    h("p", h("strong", capital(schedule)), h("span.faint", ` in ${zone}`)),
    h(
      "ol",
      upcoming.map((at) => h("li", inZone(at, zone), h("span.faint", when(at)))),
    ),
    warnings.map((text) => h("p.caution", prose(capital(text)))),
  ];

/** @param {{keys: Api.JobKey[], job: Api.JobView | null, defaultZone: string}} props */
function JobForm({ keys, job, defaultZone }) {
  const saved = savedValues(keys, job);
  const form = useForm(draftName(job?.name), saved, async (values) => {
    const texts = textsToSave(keys, values, saved, !job);
    const blank = [values.trigger, values.payload].find((key) => key && !texts[key]?.trim());
    if (blank) throw refusal("this is empty", blank);
    // Only the changed keys are sent, because secrets are shown masked.
    const changes = body(
      keys.filter(({ name }) => texts[name] !== saved[name]),
      texts,
      job,
    );
    const { name } = job
      ? await call("patch", "/jobs/{name}", { name: job.name, version: job.version }, changes)
      : await call("post", "/jobs", {}, { ...changes, name: values.name?.trim() ?? "" });
    form.discard();
    toast(`${name} is saved.`);
    go(address(["jobs", name]));
  });
  const { values } = form;

  const texts = textsToSave(keys, values, saved, !job);
  const timing = {
    ...body(
      keys.filter(({ name }) => TIMING.includes(name)),
      texts,
      job,
    ),
    name: job?.name ?? values.name ?? "",
  };
  const question = useSettled(JSON.stringify(timing));
  const { data: preview } = useRead(
    () => call("post", "/next", {}, JSON.parse(question)).catch(Problem.of),
    [question],
  );
  const timingProblem = preview instanceof Problem ? preview : null;

  /** @type {(name: string, text: string) => void} */
  const pick = (name, text) => {
    form.set(name, text);
    // Whoever picks a time for a new job means their own clock, and a server's is often UTC.
    if (!job && !values.timezone && BROWSER_ZONE !== defaultZone) form.set("timezone", BROWSER_ZONE);
  };

  /** @param {Api.JobKey} key */
  const input = (key) => {
    const { name } = key;
    const hint = prose(`${schemaOf(key).description ?? ""}${HOW_TYPED[name] ?? ""}`);
    const picker = PICKERS[name]?.(values[name] ?? "", (text) => pick(name, text), values.timezone || defaultZone);
    const placeholder = name === "timezone" ? defaultZone : undefined;
    const looks = {
      lines: LONG.includes(name) ? 3 : undefined,
      choices: choicesOf(schemaOf(key)),
      picker,
      placeholder,
    };
    const suggestions = [...key.suggestions, ...(SUGGESTIONS[name] ?? [])];
    const problem = isAbout(form.problem, name) ? form.problem : timingProblem;
    return field(
      form,
      { key: name, label: labelOf(name), showsKey: true, hint, suggestions, isCode: !PROSE.includes(name), ...looks },
      problem,
    );
  };
  const shown = applicable(keys, values, !job).filter(({ name }) => name !== "manual");
  /** @type {(group: string, more: string) => Child} */
  const options = (group, more) => {
    const ofGroup = shown.filter((key) => (key.group ?? "Work") === group && key.name !== "description");
    const isCommon = (/** @type {Api.JobKey} */ { name }) => COMMON.includes(name) || Boolean(saved[name]);
    const rare = ofGroup.filter((key) => !isCommon(key));
    const typed = rare.filter(({ name }) => values[name]).length;
    return [
      h("div.columns", ofGroup.filter(isCommon).map(input)),
      rare.length > 0 &&
        h("details", h("summary", more, typed > 0 && ` (${typed} set)`), h("div.columns", rare.map(input))),
    ];
  };
  /** @param {string | undefined} name */
  const only = (name) => shown.filter((key) => key.name === name).map(input);
  const payloads = Object.entries(PAYLOAD_NAMES);
  if (values.trigger === "hook" || !values.payload) payloads.push(["", "Nothing: only expect its calls"]);

  const fields = [
    h("div.columns", !job && field(form, { key: "name", label: "Name", isCode: true }), only("description")),
    h(
      "fieldset",
      { "aria-label": "When it runs" },
      field(form, { key: "trigger", label: labelOf("trigger"), choices: Object.entries(TRIGGERS) }),
      only(values.trigger),
      h("div.preview", { "aria-live": "polite" }, preview && !(preview instanceof Problem) && previewBox(preview)),
      options("Timing", "More about its timing"),
    ),
    h(
      "fieldset",
      { "aria-label": "What it does" },
      field(form, { key: "payload", label: labelOf("payload"), choices: payloads }),
      only(values.payload),
      options("Work", "More about its work"),
    ),
    h("fieldset", { "aria-label": "Its result" }, options("Result", "More about its result")),
  ];
  const back = linkButton("Back", address(job ? ["jobs", job.name] : ["jobs"]));
  return h(FormView, {
    form,
    fields,
    label: job ? "Save" : "Add the job",
    kind: "card.padded",
    buttons: back,
    labelOf,
  });
}

/** @param {Place} place */
export function JobFormPage({ names: [name] }) {
  const keys = useJobKeys();
  const { data: job, problem } = useRead(
    async () => (name ? call("get", "/jobs/{name}", { name }) : null),
    [],
    (event) => event.kind === "job" && event.name === name,
  );
  // The preview of a schedule that names no zone says which zone is the default.
  const anyPreview = useRead(() => call("post", "/next", {}, { name: "", every: "1d" }), []);
  if (!keys.data || !anyPreview.data || job === undefined)
    return unready(problem ?? keys.problem ?? anyPreview.problem);
  return [
    heading(job ? `Edit ${job.name}` : "Add a job"),
    h(JobForm, { keys: keys.data, job, defaultZone: anyPreview.data.zone }),
  ];
}
