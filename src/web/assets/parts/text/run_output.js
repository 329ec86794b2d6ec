// Follows what a run's commands print, from their first line to the run's end. It polls, because a stream of its own
// would take one more of the six connections that a browser allows for all of its windows.

import { call } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { size } from "../../core/format.js";
import { useRead } from "../../core/reading.js";
import { useState } from "../../vendor/hooks.js";
import { empty, loaded } from "../layout.js";
import { Log } from "./log.js";
import { LogLines } from "./log_lines.js";

/** The gateway stores new output this often. */
const POLL_MS = 500;
const POLL_HIDDEN_MS = 30_000;
/** One read takes at most this many pages, so that a flood of output is drawn while it lasts. */
const MAX_PAGES_A_READ = 8;

class OutputReader {
  log = new LogLines();
  /** @type {Api.Chunk | undefined} */
  #last;

  /**
   * Adds what is new to the log, and returns whether more may follow.
   * @param {string} id
   */
  async read(id) {
    for (let pages = 0; pages < MAX_PAGES_A_READ; pages++) {
      const last = this.#last;
      const { items, status } = await call("get", "/tasks/{id}/output", { id, stream: "both", cursor: last?.cursor });
      // Another read may have overtaken this one.
      if (last !== this.#last) continue;
      for (const chunk of items) this.#add(chunk);
      if (items.length === 0) return { isLive: ["queued", "running", "waiting"].includes(status) };
    }
    return { isLive: true };
  }

  /** @param {Api.Chunk} chunk */
  #add(chunk) {
    const { step, source, cut_bytes, pruned_bytes, text, stream } = chunk;
    const needsHeading = this.#last ? step !== this.#last.step : source !== "command";
    if (needsHeading) this.log.note(`Step ${step}: ${source}`);
    if (cut_bytes) this.log.note(`${size(cut_bytes)} were too much to keep, and are cut here`);
    if (pruned_bytes) this.log.note(`${size(pruned_bytes)} were deleted to make room for newer output`);
    this.log.add(text, stream);
    this.#last = chunk;
  }
}

/** @param {{id: string, name: string, isAside?: boolean}} props */
export function RunOutput({ id, name, isAside }) {
  const [reader] = useState(() => new OutputReader());
  const read = useRead(() => reader.read(id), [], undefined, {
    pollMs: (data) => (data?.isLive ? (document.hidden ? POLL_HIDDEN_MS : POLL_MS) : null),
  });
  return loaded(read, ({ isLive }) =>
    reader.log.lines.length > 0
      ? h(Log, { log: reader.log, name: `${name}.log`, isLive, isAside })
      : empty(isLive ? "Nothing has been printed yet." : "It printed nothing."),
  );
}
