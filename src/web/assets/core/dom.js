// Builds Preact's virtual nodes with no build step. Text is always inserted as text, and never parsed as HTML.

import { createElement, isValidElement } from "../vendor/preact.js";

export const h = /** @type {Hyperscript} */ (
  /** @type {(type: string | (() => never), ...parts: (Attributes | Child)[]) => import("preact").VNode} */
  (
    (type, ...parts) =>
      typeof type === "string" ? element(type, parts) : createElement(type, /** @type {Attributes} */ (parts[0]))
  )
);

/** @type {(selector: string, parts: (Attributes | Child)[]) => import("preact").VNode} */
function element(selector, parts) {
  const [tag = "div", ...classes] = selector.split(".");
  /** @type {Record<string, unknown>} */
  const attributes = { class: classes.filter(Boolean).join(" ") || undefined };
  const children = [];
  for (const part of parts) {
    if (part && typeof part === "object" && !isValidElement(part) && !Array.isArray(part)) {
      // Preact would write `false` as the text "false" in an `aria-` or `data-` attribute.
      for (const [name, value] of Object.entries(part)) {
        attributes[name] = value === false && name.includes("-") ? undefined : value;
      }
    } else {
      children.push(part);
    }
  }
  return createElement(tag, attributes, .../** @type {Child[]} */ (children));
}

/** Whether the device has no mouse, in which case focusing a text box would bring up the keyboard. */
export const isTouchScreen = () => matchMedia("(hover: none)").matches;

/**
 * Has the browser save `content` as a file. Its type is hidden, so that the browser never opens it as a page.
 * @type {(name: string, content: BlobPart[]) => void}
 */
export function saveFile(name, content) {
  const href = URL.createObjectURL(new Blob(content, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} text */
export async function copyText(text) {
  // Browsers offer the clipboard's API only on HTTPS and on localhost, which leaves out a gateway on a home network.
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  /** @param {ClipboardEvent} event */
  const fill = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  document.execCommand("copy");
}
