// Buttons that send a request to the gateway, and the toast that reports the result.

import { Problem } from "../core/api.js";
import { copyText, h } from "../core/dom.js";
import { observable, useObserved } from "../core/observable.js";
import { readAll } from "../core/reading.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { icon } from "./icons.js";
import { explain } from "./layout.js";

const TOAST_MS = 5000;
const COPIED_MS = 2000;
/** How long a person needs to notice that the page has changed under their pointer. */
const REACTION_MS = 700;

const shownToast = observable(/** @type {{content: Child, stays: boolean, isBad: boolean} | null} */ (null));

/**
 * Shows a toast in place of the last one. One that `stays` is shown until the user closes it.
 * @type {(content: Child, options?: {stays?: boolean, isBad?: boolean}) => void}
 */
export const toast = (content, { stays = false, isBad = false } = {}) => shownToast.set({ content, stays, isBad });

export const closeToast = () => shownToast.set(null);

/** @param {unknown} error */
export const complain = (error) => toast(explain(Problem.of(error)), { stays: true, isBad: true });

export function Toast() {
  const shown = useObserved(shownToast);
  useEffect(() => {
    const timer = shown?.stays === false ? setTimeout(closeToast, TOAST_MS) : undefined;
    return () => clearTimeout(timer);
  }, [shown]);
  const close = h("button.quiet", { type: "button", "aria-label": "Close", onClick: closeToast }, icon("close"));
  return h(
    "div.toasts",
    { role: "status" },
    shown && h(`div.toast.${shown.isBad ? "bad" : ""}`, h("div", shown.content), close),
  );
}

/**
 * @typedef {object} ActionOptions
 * @property {string} [done] What the toast says afterwards.
 * @property {"primary" | "danger" | "quiet" | "plain" | "secondary"} [kind] A phone hides a secondary button in a list.
 * @property {string} [ask] A question that the user must first answer with yes.
 * @property {number} [movedAt] When the button may have moved into the place of another, by `performance.now()`.
 * @property {string} [key] Keeps the button, with its focus, when its label changes.
 */

/** @type {(label: string, work: () => Promise<unknown>, options?: ActionOptions) => Child} */
export const action = (label, work, options = {}) => h(Action, { key: label, label, work, ...options });

/** @param {{label: string, work: () => Promise<unknown>} & ActionOptions} props */
function Action({ label, work, done, kind, ask, movedAt = -Infinity }) {
  const [isBusy, setBusy] = useState(false);
  /** @param {MouseEvent} event */
  const onClick = async ({ detail }) => {
    // The second click of a double click is ignored, because another item's button may have moved into this position.
    if (isBusy || detail > 1) return;
    // So is a click just after such a move. A key press has no `detail`, and goes to the button that has the focus.
    if (detail === 1 && performance.now() - movedAt < REACTION_MS) {
      return toast("That button had only just appeared there, so nothing was done. Press it again if you meant it.");
    }
    if (ask && !confirm(ask)) return;
    setBusy(true);
    await work().then(() => done && toast(done), complain);
    await readAll();
    setBusy(false);
    // If the button has gone with its item, a keyboard user would be sent back to the start of the menu.
    requestAnimationFrame(() => {
      if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
    });
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
  return h(`button.${kind ?? ""}`, { type: "button", "aria-busy": isBusy && "true", onClick, onKeyDown }, label);
}

/** @param {{text: string, what: string}} props */
export function CopyButton({ text, what }) {
  const [isCopied, setCopied] = useState(false);
  const showCopied = () => {
    setCopied(true);
    setTimeout(() => setCopied(false), COPIED_MS);
  };
  const onClick = () => copyText(text).then(showCopied, complain);
  const label = isCopied ? "Copied" : "Copy";
  return h("button.quiet.copy", { type: "button", "aria-label": `${label} ${what}`, onClick }, label);
}
