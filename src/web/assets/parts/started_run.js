// Starts a run, and reports in a toast what really becomes of it. It may well be queued for hours, or be skipped.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { useRead } from "../core/reading.js";
import { useEffect } from "../vendor/hooks.js";
import { closeToast, toast } from "./actions.js";
import { badge, link, prose } from "./layout.js";

/** How long the toast stays once the run has started or has succeeded. Any other news stays until it is closed. */
const GOOD_NEWS_MS = 8000;

/** @param {Promise<Api.RunDetail>} request */
export async function reportRun(request) {
  const { id } = await request;
  toast(h(StartedRun, { key: id, id }), { stays: true });
}

/** @param {string} id */
async function read(id) {
  const run = await call("get", "/tasks/{id}", { id });
  const needsReason = ["queued", "waiting", "skipped"].includes(run.status);
  const reason = needsReason ? (await call("get", "/why/{subject}", { subject: id })).sentences[0] : null;
  return { run, reason };
}

/** @param {{id: string}} props */
function StartedRun({ id }) {
  const { data } = useRead(
    () => read(id),
    [],
    (event) => event.kind === "run" && event.id === id,
  );
  const status = data?.run.status;
  useEffect(() => {
    const timer = status === "running" || status === "succeeded" ? setTimeout(closeToast, GOOD_NEWS_MS) : undefined;
    return () => clearTimeout(timer);
  }, [status]);
  if (!data) return "Asked…";
  const { run, reason } = data;
  const open = h("span", { onClick: closeToast }, link(["runs", id], "Open the run"));
  return [
    h("p.toast-head", h("strong", run.job ?? "The run"), badge(run.shown_as ?? run.status), open),
    h("p", prose(reason ?? run.summary ?? "", /`(tend [^`]+)`/)),
  ];
}
