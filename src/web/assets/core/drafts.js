// Keeps what has been typed and not yet sent in the browser's storage, so that it outlasts a reload and a closed tab.

import { useState } from "../vendor/hooks.js";

const PREFIX = "tend.draft ";

/** @param {string} name */
export const hasDraft = (name) => localStorage.getItem(PREFIX + name) !== null;

export function forgetDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
}

/**
 * Returns the draft of this name, or null, and a function that changes it. The calling component needs a `key` that
 * changes with `name`.
 * @template T
 * @param {string} name
 * @returns {[T | null, (change: (old: T | null) => T | null) => void]}
 */
export function useDraft(name) {
  const [held] = useState(() => ({ draft: JSON.parse(localStorage.getItem(PREFIX + name) ?? "null") }));
  const [, redraw] = useState({});
  /** @param {(old: T | null) => T | null} change */
  const update = (change) => {
    held.draft = change(held.draft);
    redraw({});
    if (held.draft === null) localStorage.removeItem(PREFIX + name);
    // This throws if the storage is full. The draft then still lasts for as long as its page is open.
    else localStorage.setItem(PREFIX + name, JSON.stringify(held.draft));
  };
  return [held.draft, update];
}
