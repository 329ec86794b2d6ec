// Buttons that send a request to the gateway, and the toasts that report the result.

import { Problem } from "../api.js";
import { find, h } from "../dom.js";
import { capital } from "../format.js";
import { read } from "../view.js";
import { prose } from "./layout.js";

const TOAST_MS = 4000;

/** @param {Problem} problem */
export const explain = ({ message, hint }) => [
  prose(capital(message).replace(/(?<![.?\n])$/, ".")),
  hint && [" ", prose(hint)],
];

/** @param {string} text */
export function toast(text) {
  const note = h("p.toast", text);
  find("#toasts").replaceChildren(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * Shows an error toast, which stays until the user closes it.
 * @param {Problem} problem
 */
function complain(problem) {
  const close = h("button", { type: "button", onclick: () => note.remove() }, "Close");
  const note = h("p.toast.bad", h("span", explain(problem)), close);
  find("#toasts").replaceChildren(note);
}

/**
 * Runs `work`, and ignores further presses of the element until it has finished.
 * @type {(element: Element, work: () => Promise<unknown>) => Promise<void>}
 */
export async function once(element, work) {
  if (element.hasAttribute("aria-busy")) return;
  element.setAttribute("aria-busy", "true");
  await work().finally(() => element.removeAttribute("aria-busy"));
}

/**
 * @param {string} label
 * @param {() => Promise<unknown>} work
 * @param {{done?: string, kind?: "primary" | "danger", ask?: string}} [options]
 */
export function action(label, work, { done, kind, ask } = {}) {
  const press = async () => {
    if (ask && !confirm(ask)) return;
    await work().then(
      () => done && toast(done),
      (error) => complain(Problem.of(error)),
    );
    await read();
  };
  // Ignore the second click of a double click, because another item's button may have moved into this position.
  const onclick = (/** @type {MouseEvent} */ { currentTarget, detail }) =>
    detail > 1 || once(/** @type {Element} */ (currentTarget), press);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
  return h(`button.${kind ?? ""}`, { type: "button", "data-key": label, onclick, onkeydown }, label);
}
