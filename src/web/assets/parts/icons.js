// The dashboard's icons, as strokes on a grid of 24 by 24.

import { h } from "../core/dom.js";

const PATHS = {
  overview: "M4 11.5 12 4l8 7.5V20h-5.5v-5.5h-5V20H4z",
  inbox: "M3.5 13.5 6 5h12l2.5 8.5V19h-17zm0 0H9a3 3 0 0 0 6 0h5.5",
  chat: "M4 5h16v11.5h-9L6.5 20v-3.5H4z",
  jobs: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17zm0 4V12l3 2",
  runs: "M4 6h1m4 0h11M4 12h1m4 0h11M4 18h1m4 0h11",
  goals: "M6 21V4h12l-2.5 4L18 12H6",
  heartbeat: "M3 12h4l2.5-6.5 5 13L17 12h4",
  memory: "M6 3.5h12.5v17H6zm0 4H4m2 4.5H4m2 4.5H4M10 8h5m-5 4h5",
  outbox: "M20.5 3.5 3.5 10l7 3.5 3.5 7zm0 0-10 10",
  spend: "M5 20v-7m7 7V4m7 16V9",
  gateways: "M4 4.5h16v6H4zm0 9h16v6H4zm3.5-6h.01m-.01 9h.01",
  more: "M5 11v2m7-2v2m7-2v2",
  attach: "M17 8v8a5 5 0 0 1-10 0V7a3.3 3.3 0 0 1 6.6 0v9a1.6 1.6 0 0 1-3.2 0V8",
  file: "M6 3.5h8l4 4v13H6zm8 0v4h4",
  close: "m6 6 12 12M18 6 6 18",
  back: "m14.5 5-7 7 7 7",
};

/** @param {keyof typeof PATHS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
