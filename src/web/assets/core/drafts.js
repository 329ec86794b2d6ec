// Keeps what has been typed and not yet sent in the browser's storage, so that it outlasts a reload and a closed tab.

import { observable, useObserved } from "./observable.js";

const PREFIX = "tend.draft ";

/** @type {Map<string, ReturnType<typeof observable<unknown>>>} The drafts that this tab has looked at, by their keys. */
const drafts = new Map();

/** @param {string} key */
const stored = (key) => JSON.parse(localStorage.getItem(key) ?? "null");

// Another tab may have typed in the same draft, or sent it.
addEventListener("storage", ({ key }) => key && drafts.get(key)?.set(stored(key)));

/** @param {string} name */
function draftOf(name) {
  const key = PREFIX + name;
  const draft = drafts.get(key) ?? observable(stored(key));
  drafts.set(key, draft);
  return draft;
}

/** @param {string} name */
export const hasDraft = (name) => localStorage.getItem(PREFIX + name) !== null;

/**
 * Returns the draft of this name, or null, and redraws the calling component when it changes.
 * @param {string} name
 */
export const useDraft = (name) => useObserved(draftOf(name));

/**
 * Replaces a draft with what `change` makes of it. Null stands for no draft.
 * @type {<T>(name: string, change: (old: T | null) => T | null) => void}
 */
export function updateDraft(name, change) {
  const draft = draftOf(name);
  const next = change(/** @type {never} */ (draft.get()));
  draft.set(next);
  if (next === null) localStorage.removeItem(PREFIX + name);
  // This throws if the storage is full. The draft then still lasts for as long as this tab is open.
  else localStorage.setItem(PREFIX + name, JSON.stringify(next));
}

/** @type {(from: string, to: string) => void} */
export function moveDraft(from, to) {
  updateDraft(to, () => draftOf(from).get());
  updateDraft(from, () => null);
}

export function forgetDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  drafts.clear();
}
