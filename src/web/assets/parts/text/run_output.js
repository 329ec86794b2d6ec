// Follows what a run's commands print, from their first line to the run's end.

import { h } from "../../core/dom.js";
import { follow } from "../../core/events.js";
import { size } from "../../core/format.js";
import { useEffect, useState } from "../../vendor/hooks.js";
import { empty } from "../layout.js";
import { Log } from "./log.js";
import { LogLines } from "./log_lines.js";

/** New lines are drawn together at most this often. */
const DRAW_EVERY_MS = 100;

/** @param {{id: string, name: string, isAside?: boolean}} props */
export function RunOutput({ id, name, isAside }) {
  const [log] = useState(() => new LogLines());
  const [{ hasEnded }, setState] = useState({ hasEnded: false });

  useEffect(() => {
    const stop = new AbortController();
    let [cursor, step, timer] = ["", /** @type {number | null} */ (null), 0];
    const draw = () => {
      timer = 0;
      setState({ hasEnded: stop.signal.aborted });
    };
    /** @param {Api.OutputEvent} event */
    const onEvent = (event) => {
      // Only the last event has no cursor.
      if ("cursor" in event) cursor = event.cursor;
      else stop.abort();
      if ("text" in event) {
        const isFirstCommand = step === null && event.source === "command";
        if (event.step !== step && !isFirstCommand) log.note(`Step ${event.step}: ${event.source}`);
        if (event.cut_bytes) log.note(`${size(event.cut_bytes)} were too much to keep, and are cut here`);
        if (event.pruned_bytes) log.note(`${size(event.pruned_bytes)} were deleted to make room for newer output`);
        log.add(event.text, event.stream);
        step = event.step;
      }
      timer ||= setTimeout(draw, DRAW_EVERY_MS);
    };
    const url = () => {
      const query = new URLSearchParams(cursor ? { stream: "both", cursor } : { stream: "both" });
      return `api/v1/tasks/${encodeURIComponent(id)}/output/follow?${query}`;
    };
    follow(url, onEvent, () => {}, stop.signal);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [id]);

  if (log.lines.length === 0) return empty(hasEnded ? "It printed nothing." : "Nothing has been printed yet.");
  return h(Log, { log, name: `${name}.log`, isLive: !hasEnded, isAside });
}
