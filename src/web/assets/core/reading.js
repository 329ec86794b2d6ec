// Keeps what a component shows up to date. It reads again only after a change that concerns it, and rests in between.

import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { Problem } from "./api.js";
import { listeners } from "./events.js";

const MIN_REST_MS = 200;
/** A list rests this much longer for each change that the gateway makes in a second, since a busy one never stops. */
const REST_FOR_EACH_CHANGE_MS = 100;
const MAX_REST_MS = 15_000;
const BUSY_REST_MS = 3000;
const RATE_WINDOW_MS = 5000;
const RETRY_AFTER_MS = 5000;
/** The kinds of event that come with every run. The others are rare, and mostly mean that a person is needed. */
const ROUTINE = ["run", "job", "message"];

/** @type {Set<() => Promise<void>>} */
const readers = new Set();
/** @type {number[]} When each of the recent routine changes came. */
const recentChanges = [];

listeners.add(({ kind }) => {
  if (ROUTINE.includes(kind)) recentChanges.push(performance.now());
  forgetOldChanges();
});

function forgetOldChanges() {
  while ((recentChanges[0] ?? Infinity) < performance.now() - RATE_WINDOW_MS) recentChanges.shift();
}

function restForList() {
  forgetOldChanges();
  const changesPerSecond = (recentChanges.length * 1000) / RATE_WINDOW_MS;
  return Math.min(MIN_REST_MS + changesPerSecond * REST_FOR_EACH_CHANGE_MS, MAX_REST_MS);
}

/** Whether the gateway changes so often that lists are read only every few seconds. */
export const isGatewayBusy = () => restForList() > BUSY_REST_MS;

/** Reads everything that is shown at once, as after an action of the user. */
export const readAll = () => Promise.all([...readers].map((read) => read()));

/**
 * @template T
 * @typedef {object} Options
 * @property {boolean} [isList] Whether many runs concern it, so that it should rest longer while the gateway is busy.
 * @property {number | ((data: T | undefined) => number | null)} [pollMs] How often to read what can change without an
 * event.
 */

/**
 * Calls `load` now, whenever `inputs` change, and after each event for which `concerns` is true. The last data stays
 * while a later read is under way or fails, unless the thing that it shows is gone.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} inputs
 * @param {(event: Api.StreamEvent, data: T | undefined) => unknown} [concerns]
 * @param {Options<T>} [options]
 */
export function useRead(load, inputs, concerns = () => false, { isList = false, pollMs } = {}) {
  const [state, setState] = useState(/** @type {{data?: T, problem?: Problem}} */ ({}));
  const latest = useRef({ load, concerns, state });
  latest.current = { load, concerns, state };

  useEffect(() => {
    let [timer, dueAt, lastReadAt, number, isReading] = [0, Infinity, 0, 0, false];
    let restAfterRead = /** @type {number | null} */ (null);

    /** @param {number} restMs */
    const readAfter = (restMs) => {
      if (isReading) restAfterRead = Math.min(restMs, restAfterRead ?? Infinity);
      else if (lastReadAt + restMs < dueAt) {
        clearTimeout(timer);
        dueAt = lastReadAt + restMs;
        timer = setTimeout(read, dueAt - performance.now());
      }
    };

    const read = async () => {
      clearTimeout(timer);
      [dueAt, isReading, restAfterRead] = [Infinity, true, null];
      const own = ++number;
      const { data, problem } = await attempt(latest.current.load);
      if (own !== number) return;
      [lastReadAt, isReading] = [performance.now(), false];
      setState((old) => ({ data: problem && problem.code !== "not_found" ? old.data : data, problem }));
      const mayPass = problem && !["not_found", "invalid_input"].includes(problem.code);
      const poll = typeof pollMs === "function" ? pollMs(data) : pollMs;
      for (const rest of [restAfterRead, poll, mayPass ? RETRY_AFTER_MS : null]) if (rest) readAfter(rest);
    };

    /** @param {Api.StreamEvent} event */
    const listener = (event) => {
      const { concerns, state } = latest.current;
      if (event.kind === "missed" || event.kind === "gateway" || concerns(event, state.data)) {
        readAfter(isList && ROUTINE.includes(event.kind) ? restForList() : MIN_REST_MS);
      }
    };

    listeners.add(listener);
    readers.add(read);
    read();
    return () => {
      listeners.delete(listener);
      readers.delete(read);
      clearTimeout(timer);
      number++;
    };
  }, inputs);
  return state;
}

/** @type {<T>(load: () => Promise<T>) => Promise<{data?: T, problem?: Problem}>} */
async function attempt(load) {
  try {
    return { data: await load() };
  } catch (error) {
    if (!(error instanceof Problem)) reportError(error);
    return { problem: Problem.of(error) };
  }
}

/**
 * Returns `value` once it has stopped changing for a moment, so that typing does not cause a request for each letter.
 * @type {<T>(value: T) => T}
 */
export function useSettled(value) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 250);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}
