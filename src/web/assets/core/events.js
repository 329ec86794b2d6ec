// Follows the gateway's stream of events. `EventSource` cannot send a token, so this module parses the stream itself.

import { request } from "./api.js";
import { observable } from "./observable.js";

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
/** The gateway sends something every 15 s, so a silence of this length means that the connection is dead. */
const MAX_SILENCE_MS = 40_000;

/** @type {Set<(event: Api.StreamEvent) => void>} */
export const listeners = new Set();
export const isConnected = observable(true);
/** How many components need every event, even while the tab is hidden. */
const holds = observable(0);

/** Keeps the stream open in a hidden tab, until the returned function is called. */
export function holdStream() {
  holds.set(holds.get() + 1);
  return () => holds.set(holds.get() - 1);
}

/**
 * Passes the gateway's events to the listeners until `signal` is aborted, and reconnects when the stream breaks. A
 * hidden tab disconnects, because a browser allows only six connections to one host.
 * @param {AbortSignal} signal
 */
export async function followEvents(signal) {
  for (let wait = FIRST_RETRY_MS; !signal.aborted; wait = Math.min(wait * 2, LAST_RETRY_MS)) {
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const stop = new AbortController();
    const stopIfHidden = () => document.hidden && holds.get() === 0 && stop.abort("hidden");
    document.addEventListener("visibilitychange", stopIfHidden, { signal: stop.signal });
    stop.signal.addEventListener("abort", holds.watch(stopIfHidden));
    await read(AbortSignal.any([signal, stop.signal]), () => {
      wait = FIRST_RETRY_MS;
      isConnected.set(true);
      // Any number of events may have been missed while the stream was disconnected.
      emit({ kind: "missed", count: 0 });
    }).catch(() => {});
    stop.abort();
    if (stop.signal.reason === "hidden" || signal.aborted) continue;
    isConnected.set(false);
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}

/** @type {(signal: AbortSignal, onOpen: () => void) => Promise<void>} */
async function read(signal, onOpen) {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(), MAX_SILENCE_MS);
  let silence = watch();
  const options = { method: "GET", signal: AbortSignal.any([signal, silent.signal]) };
  const { body } = await request("api/v1/events?progress=true&batch=true", options);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  onOpen();
  let rest = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    clearTimeout(silence);
    silence = watch();
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) emit(JSON.parse(line.slice("data:".length)));
  }
}

/** @param {Api.StreamEvent} event */
function emit(event) {
  for (const listener of listeners) listener(event);
}
