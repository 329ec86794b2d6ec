// The form for adding or editing a job, with a preview of its next run times.

import { call, Problem } from "../api.js";
import { fill, find, h } from "../dom.js";
import { capital, inZone } from "../format.js";
import { toast } from "../parts/actions.js";
import { field, fieldOf, form, mark, submit, typed } from "../parts/form.js";
import { heading, prose, when } from "../parts/layout.js";
import { PAYLOADS, TRIGGERS } from "../parts/timeline.js";
import { address } from "../view.js";
import { asText, asValue, choicesOf, jobKeys } from "./job_keys.js";

const PREVIEW_AFTER_MS = 300;
const TIMING = ["at", "every", "cron", "timezone", "active_hours", "start", "offset", "exact", "stagger"];
const LONG = ["run", "prompt", "say", "event", "gate", "stream", "on_exit", "env"];
const PROSE = ["description", "prompt", "say", "event"];
/** @type {Record<string, string>} */
const HOW_TYPED = { env: ", a NAME=value on each line", tools: ", with commas between" };
const IN_FRONT = ["description", "timezone", "to"];

/** @type {(keys: Record<string, Schema>, job: Api.JobView | null) => Child} */
function fields(keys, job) {
  const values = new Map(Object.entries(job ?? {}));
  /** @param {string} key */
  const of = (key) => {
    const schema = keys[key] ?? {};
    const hint = `${schema.description}${HOW_TYPED[key] ?? ""}`;
    const looks = {
      lines: LONG.includes(key) ? 3 : undefined,
      choices: choicesOf(schema),
      isCode: !PROSE.includes(key),
    };
    return field({ key, label: key, hint, value: asText(key, schema, values.get(key)), ...looks });
  };
  /** @type {(key: string, label: string, choices: readonly string[]) => Child} */
  const group = (key, label, choices) =>
    h("div.chosen", field({ key, label, choices, value: choices.find((one) => values.get(one)) }), choices.map(of));
  const rest = Object.keys(keys).filter((key) => ![...TRIGGERS, ...PAYLOADS, job && "enabled"].includes(key));
  const isInFront = (/** @type {string} */ key) => IN_FRONT.includes(key) || values.has(key);
  const others = rest.filter((key) => !isInFront(key));
  return [
    !job && field({ key: "name", label: "Name", isCode: true }),
    group("trigger", "When", TRIGGERS),
    h("div.preview", { "aria-live": "polite" }),
    group("payload", "What", PAYLOADS),
    h("div.columns", rest.filter(isInFront).map(of)),
    h("details", h("summary", "More keys"), h("div.columns", others.map(of))),
  ];
}

/**
 * Returns the text typed for each of the job's keys. Triggers and payloads that are not selected count as empty.
 * @param {Element} element
 */
function texts(element) {
  const { trigger, payload, name, ...all } = typed(element);
  for (const key of [...TRIGGERS, ...PAYLOADS]) {
    const isChosen = key === trigger || key === payload;
    find(`[data-field=${key}]`, element).hidden = !isChosen || key === "manual";
    if (!isChosen) all[key] = "";
    else if (key === "manual") all[key] = "true";
  }
  return { name: name?.trim(), chosen: [trigger ?? "", payload ?? ""], all };
}

/** @type {(keys: Record<string, Schema>, all: Record<string, string>, wanted: (key: string) => unknown) => object} */
const values = (keys, all, wanted) =>
  Object.fromEntries(
    Object.entries(all).flatMap(([key, text]) => (wanted(key) ? [[key, asValue(key, keys[key] ?? {}, text)]] : [])),
  );

/** @type {(element: HTMLElement, keys: Record<string, Schema>, job: Api.JobView | null) => () => Promise<void>} */
function previewer(element, keys, job) {
  let latest = "";
  return async () => {
    const { name, all } = texts(element);
    const asked = { ...values(keys, all, (key) => TIMING.includes(key)), name: job?.name ?? name ?? "" };
    const question = JSON.stringify(asked);
    if (question === latest) return;
    latest = question;
    const answer = await call("post", "/next", {}, asked).catch(Problem.of);
    if (question !== latest) return;
    const place = find(".preview", element);
    for (const key of TIMING) mark(find(`[data-field=${key}]`, element), null);
    if (answer instanceof Problem) {
      const blamed = fieldOf(element, answer);
      if (blamed) mark(blamed, answer);
      return fill(place, null);
    }
    if (answer.upcoming.length + answer.warnings.length === 0) return fill(place, null);
    fill(place, [
      h("h3", `Next times, in ${answer.zone}`),
      h(
        "ol",
        answer.upcoming.map((at) => h("li", inZone(at, answer.zone), h("span.faint", when(at)))),
      ),
      answer.warnings.map((text) => h("p.caution", prose(capital(text)))),
    ]);
  };
}

/** @type {(keys: Record<string, Schema>, job: Api.JobView | null) => HTMLElement} */
function editor(keys, job) {
  const save = async () => {
    // Cancel the pending preview. If it ran later, it would clear any error that this save shows.
    clearTimeout(timer);
    await preview();
    const { name = "", chosen, all } = texts(element);
    // A job that expects calls needs no payload.
    const needed = all.expect?.trim() ? chosen.slice(0, 1) : chosen;
    const blank = needed.find((key) => !all[key]?.trim());
    if (blank) throw new Problem({ code: "invalid_input", message: `\`${blank}\` is empty`, hint: null, key: blank });
    // Only changed keys are sent, because secrets are shown masked and someone else may have changed another key.
    const saved = job
      ? await call(
          "patch",
          "/jobs/{name}",
          { name: job.name },
          values(keys, all, (key) => all[key] !== before[key]),
        )
      : await call("post", "/jobs", {}, { ...values(keys, all, (key) => all[key]?.trim()), name });
    toast(`${saved.name} is saved.`);
    location.hash = address(["jobs", saved.name]);
  };
  const cancel = h("a.button", { href: address(job ? ["jobs", job.name] : ["jobs"]) }, "Cancel");
  const element = form("form.card.padded", save, fields(keys, job), [submit(job ? "Save" : "Add the job"), cancel]);
  const [before, preview] = [texts(element).all, previewer(element, keys, job)];
  /** @type {number} */
  let timer = setTimeout(() => job && element.isConnected && preview());
  element.addEventListener("input", () => {
    texts(element);
    clearTimeout(timer);
    timer = setTimeout(preview, PREVIEW_AFTER_MS);
  });
  return element;
}

/** @type {Page} */
export async function jobForm({ names: [name] }) {
  const [keys, job] = await Promise.all([jobKeys(), name ? call("get", "/jobs/{name}", { name }) : null]);
  return () => [heading(job ? `Edit ${job.name}` : "Add a job"), editor(keys, job)];
}
