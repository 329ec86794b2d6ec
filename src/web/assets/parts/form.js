// Builds forms. The gateway validates the input, and its error is shown beside the field that the error names.

import { Problem } from "../api.js";
import { fill, find, h } from "../dom.js";
import { explain, once } from "./actions.js";
import { prose } from "./layout.js";

/** @param {Field} field */
export function field({ key, label, hint, value = "", lines, choices, isCode }) {
  const id = `field-${key}`;
  const shared = { id, name: key, "aria-describedby": `${id}-error ${id}-hint` };
  const typed = isCode ? { spellcheck: "false", autocapitalize: "off", autocomplete: "off", class: "code" } : {};
  const option = (/** @type {string} */ choice) =>
    h("option", { value: choice, selected: choice === value }, choice || "(default)");
  const control = choices
    ? h("select", shared, choices.map(option))
    : lines
      ? h("textarea", shared, typed, { rows: lines }, value)
      : h("input", shared, typed, { value });
  return h(
    "div.field",
    { "data-field": key },
    h("label", { for: id }, label),
    control,
    h("p.error", { id: `${id}-error`, role: "alert" }),
    h("p.hint", { id: `${id}-hint` }, hint && prose(hint)),
  );
}

/**
 * @param {Element} form
 * @returns {Record<string, string>}
 */
export function typed(form) {
  const entries = [...new FormData(/** @type {HTMLFormElement} */ (form))];
  return Object.fromEntries(entries.map(([key, value]) => [key, String(value)]));
}

/** @type {(form: Element, problem: Problem) => HTMLElement | undefined} */
export function fieldOf(form, { key }) {
  const fields = /** @type {HTMLElement[]} */ ([...form.querySelectorAll("[data-field]:not([hidden])")]);
  return fields.find(({ dataset }) => key === dataset.field || key?.split(/[.[]/)[0] === dataset.field);
}

/** @type {(place: Element, problem: Problem | null) => void} */
export function mark(place, problem) {
  fill(find(":scope > .error", place), problem && explain(problem));
  place.querySelector(":scope > [name]")?.setAttribute("aria-invalid", String(problem !== null));
}

/**
 * @param {string} selector
 * @param {(values: Record<string, string>, form: HTMLFormElement) => Promise<unknown>} send
 * @param {Child} fields
 * @param {Child} buttons
 */
export function form(selector, send, fields, buttons) {
  const end = h("div.form-end", h("p.error", { role: "alert" }), h("div.tools", buttons));
  const element = /** @type {HTMLFormElement} */ (h(selector, { novalidate: true }, fields, end));
  const forget = () => element.removeAttribute("data-typed");
  end.querySelector("a")?.addEventListener("click", forget);
  const submit = async () => {
    for (const place of [end, ...element.querySelectorAll("[data-field]")]) mark(place, null);
    try {
      const sent = typed(element);
      await send(sent, element);
      if (Object.entries(typed(element)).every(([key, text]) => !text || text === sent[key])) forget();
    } catch (error) {
      const problem = Problem.of(error);
      const place = fieldOf(element, problem);
      mark(place ?? end, problem);
      place?.closest("details")?.setAttribute("open", "");
      if (place) find("[name]", place).focus();
    }
  };
  element.addEventListener("input", () => element.setAttribute("data-typed", "true"));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    once(element, submit);
  });
  return element;
}

/** @param {string} label */
export const submit = (label) => h("button.primary", { type: "submit" }, label);

/**
 * Converts text to a number. Text that is not a number is returned unchanged, for the gateway to reject.
 * @param {string} text
 */
export const numeric = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);

/** @type {(text: string | undefined, separator?: string) => string[]} */
export const items = (text = "", separator = "\n") =>
  text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);
