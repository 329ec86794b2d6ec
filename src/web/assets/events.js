// Reads the gateway's event stream. `EventSource` cannot send a token, so this module parses the stream itself.

import { request } from "./api.js";

const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
/** The gateway sends something every 15 s, so a silence of this length means that the connection is dead. */
const MAX_SILENCE_MS = 40_000;

/** @type {Set<(event: Api.StreamEvent) => void>} */
export const listeners = new Set();

/**
 * Follows the stream for ever, and reconnects when it breaks. A hidden tab disconnects, because a browser allows only
 * six connections to one host.
 * @param {(isConnected: boolean) => void} onLink
 */
export async function follow(onLink) {
  for (let wait = FIRST_RETRY_MS; ; wait = Math.min(wait * 2, LAST_RETRY_MS)) {
    while (document.hidden)
      await new Promise((go) => document.addEventListener("visibilitychange", go, { once: true }));
    const stop = new AbortController();
    document.addEventListener("visibilitychange", () => stop.abort("hidden"), { signal: stop.signal });
    await read(stop, () => {
      wait = FIRST_RETRY_MS;
      onLink(true);
    }).catch(() => {});
    stop.abort();
    if (stop.signal.reason === "hidden") continue;
    onLink(false);
    await new Promise((go) => setTimeout(go, wait));
  }
}

/** @type {(stop: AbortController, onOpen: () => void) => Promise<void>} */
async function read(stop, onOpen) {
  const watch = () => setTimeout(() => stop.abort(), MAX_SILENCE_MS);
  let silence = watch();
  const { body } = await request("api/v1/events?progress=true", { method: "GET", signal: stop.signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  // Any number of events may have been missed while the stream was disconnected.
  emit({ kind: "missed", count: 0 });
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
