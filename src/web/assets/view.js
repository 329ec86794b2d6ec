// Keeps the open page up to date. This module tracks which page is open, and decides when to refetch and redraw it.

import { call, Problem } from "./api.js";
import { fill, find } from "./dom.js";
import { setClock } from "./format.js";

const MIN_REST_MS = 250;
/**
 * The pause after each millisecond of fetching. However busy the gateway is, a page spends at most a fifth of its time
 * fetching.
 */
const REST_FOR_EACH_MS = 4;

/**
 * @typedef {object} Opened
 * @property {string} path
 * @property {(status: Api.GatewayStatus) => ReturnType<Page>} load
 * @property {(problem: Problem, isBlank: boolean) => Child} fail Returns what to show if loading fails, if anything.
 */

/** @type {Opened | null} */
let open = null;
/** @type {(() => Child) | null} */
let draw = null;
/** @type {Map<string, Node[]>} The pages that the user left with unsaved input in them. */
const unfinished = new Map();
let drawnPath = "";
let [isReading, isWanted, isDrawing, latest] = [false, false, false, 0];

/** @param {Opened} page */
export async function show(page) {
  [open, draw] = [page, null];
  await read();
}

export const isTypedIn = () => document.querySelector("main form[data-typed]") !== null;

/** Focuses the chat box, or else the page. A phone never gets the box, because that would bring up the keyboard. */
export function focusPage() {
  const box = matchMedia("(hover: none)").matches ? null : document.querySelector(".composer textarea");
  (box instanceof HTMLElement ? box : find("main")).focus({ preventScroll: true });
}

/** @param {string} path */
function turnTo(path) {
  const main = find("main");
  if (isTypedIn()) unfinished.set(drawnPath, [...main.childNodes]);
  main.replaceChildren(...(unfinished.get(path) ?? []));
  unfinished.delete(path);
  drawnPath = path;
}

/** Fetches and draws the open page immediately, for example after a user's action. */
export async function read() {
  const [page, main, number] = [open, find("main"), ++latest];
  if (!page) return;
  /** @param {() => Child} next */
  const put = (next) => {
    if (number !== latest) return;
    const drawn = next();
    const hadFocus = main.contains(document.activeElement);
    if (draw === null) turnTo(page.path);
    draw = next;
    fill(main, drawn);
    if (hadFocus && !main.contains(document.activeElement)) focusPage();
  };
  try {
    const status = await call("get", "/status");
    setClock(status.now);
    put(await page.load(status));
  } catch (error) {
    if (!(error instanceof Problem)) reportError(error);
    const instead = number === latest && page.fail(Problem.of(error), draw === null);
    if (instead) put(() => instead);
  }
}

/** Fetches and draws the open page soon. Calls that arrive close together are merged into one fetch. */
export async function refresh() {
  isWanted = true;
  if (isReading) return;
  isReading = true;
  while (isWanted) {
    isWanted = false;
    const start = performance.now();
    await read();
    await new Promise((go) => setTimeout(go, Math.max(MIN_REST_MS, REST_FOR_EACH_MS * (performance.now() - start))));
  }
  isReading = false;
}

/** Redraws the open page from the data that was last fetched. */
export function redraw() {
  if (isDrawing) return;
  isDrawing = true;
  requestAnimationFrame(() => {
    isDrawing = false;
    if (draw) fill(find("main"), draw());
  });
}

/** @type {(names: string[], query?: Record<string, string | null | undefined>) => string} */
export function address(names, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${names.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function here() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const decoded = (/** @type {string} */ name) => new URLSearchParams(`name=${name}`).get("name") ?? "";
  return { names: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
}

/**
 * Returns the URL of this page with `changes` applied to its query. Paging restarts unless `changes` sets `cursor`.
 * @param {Record<string, string | null>} changes
 */
export function varied(changes) {
  const { names, query } = here();
  return address(names, { ...Object.fromEntries(query), cursor: null, ...changes });
}
