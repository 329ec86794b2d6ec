// Follows the gateway's streams of events. `EventSource` cannot send a token, so this module parses them itself.

import { request } from "./api.js";
import { observable } from "./observable.js";

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
/** The gateway sends something every 15 s, so a silence of this length means that the connection is dead. */
const MAX_SILENCE_MS = 40_000;

/** @type {Set<(event: Api.StreamEvent) => void>} */
export const listeners = new Set();
export const isConnected = observable(true);

/**
 * Passes the gateway's changes to the listeners until `signal` is aborted.
 * @param {AbortSignal} signal
 */
export function followChanges(signal) {
  /** @param {Api.StreamEvent} event */
  const onEvent = (event) => {
    for (const listener of listeners) listener(event);
  };
  /** @param {boolean} isUp */
  const onLink = (isUp) => {
    isConnected.set(isUp);
    // Any number of events may have been missed while the stream was disconnected.
    if (isUp) onEvent({ kind: "missed", count: 0 });
  };
  return follow(() => "api/v1/events?progress=true&batch=true", onEvent, onLink, signal);
}

/**
 * Follows a stream until `signal` is aborted, and reconnects when it breaks. A hidden tab disconnects, because a
 * browser allows only six connections to one host.
 * @template Event
 * @param {() => string} url Gives the address for each connection.
 * @param {(event: Event) => void} onEvent
 * @param {(isConnected: boolean) => void} onLink
 * @param {AbortSignal} signal
 */
export async function follow(url, onEvent, onLink, signal) {
  for (let wait = FIRST_RETRY_MS; !signal.aborted; wait = Math.min(wait * 2, LAST_RETRY_MS)) {
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const stop = new AbortController();
    document.addEventListener("visibilitychange", () => stop.abort("hidden"), { signal: stop.signal });
    const onOpen = () => {
      wait = FIRST_RETRY_MS;
      onLink(true);
    };
    await read(url(), AbortSignal.any([signal, stop.signal]), onOpen, onEvent).catch(() => {});
    stop.abort();
    if (stop.signal.reason === "hidden" || signal.aborted) continue;
    onLink(false);
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}

/** @type {<Event>(url: string, signal: AbortSignal, onOpen: () => void, onEvent: (event: Event) => void) => Promise<void>} */
async function read(url, signal, onOpen, onEvent) {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(), MAX_SILENCE_MS);
  let silence = watch();
  const { body } = await request(url, { method: "GET", signal: AbortSignal.any([signal, silent.signal]) });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  onOpen();
  let rest = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    clearTimeout(silence);
    silence = watch();
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) onEvent(JSON.parse(line.slice("data:".length)));
  }
}
