// Reads and writes the address. All of it is in the fragment, so the dashboard works under any path of a proxy.

import { observable } from "./observable.js";

function parse() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const decoded = (/** @type {string} */ name) => new URLSearchParams(`name=${name}`).get("name") ?? "";
  return { names: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
}

export const here = observable(parse());
addEventListener("hashchange", () => here.set(parse()));

/** @type {(names: string[], query?: Record<string, string | null | undefined>) => string} */
export function address(names, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${names.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/**
 * Returns the address of this page with `changes` applied to its query. Paging restarts unless `changes` sets `cursor`.
 * @param {Record<string, string | null>} changes
 */
export function varied(changes) {
  const { names, query } = here.get();
  return address(names, { ...Object.fromEntries(query), cursor: null, ...changes });
}

/** @param {string} to */
export function go(to) {
  location.hash = to;
}

/**
 * Goes to an address without adding it to the history, as for each letter that is typed into a filter.
 * @param {string} to
 */
export function replace(to) {
  history.replaceState(null, "", to);
  here.set(parse());
}
