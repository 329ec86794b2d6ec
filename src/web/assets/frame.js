// Draws the frame around every page: the menu, and the banners that show the gateway's state.

import { isSignedIn, Problem, signOut } from "./api.js";
import { fill, find, h } from "./dom.js";
import { capital, exact, spaced } from "./format.js";
import { here, refresh } from "./view.js";

export const SECTIONS = ["", "jobs", "runs", "chat", "goals", "heartbeat", "outbox", "spend"].map((path) => ({
  path,
  title: capital(path || "overview"),
}));

/** @type {Api.GatewayStatus | null} */
let status = null;
let [isConnected, hasRestarted, firstVersion] = [true, false, ""];

/** @param {Api.GatewayStatus} latest */
export function noteStatus(latest) {
  hasRestarted ||= status !== null && status.gateway !== latest.gateway;
  firstVersion ||= latest.version;
  status = latest;
  draw();
}

/** @param {boolean} isUp */
export function noteLink(isUp) {
  isConnected = isUp;
  // The stream may have been refused because the session token is invalid. Only an ordinary request reveals that.
  if (!isUp && isSignedIn()) refresh();
  draw();
}

function draw() {
  const [count, open] = [status?.troubles ?? 0, here().names[0] ?? ""];
  const title = SECTIONS.find(({ path }) => path === open)?.title ?? "Not found";
  document.title = `${count ? `(${count}) ` : ""}${title} · Tend`;
  document.body.classList.toggle("cut-off", !isConnected);
  fill(find("#banners"), banner());
  const links = SECTIONS.map(({ path, title }, index) =>
    h(
      "a",
      { href: `#/${path}`, "aria-current": path === open && "page", "aria-keyshortcuts": index + 1 },
      title,
      path === "" && count > 0 && h("span.count", String(count)),
    ),
  );
  const state = isConnected ? (status?.state ?? "ready") : "unreachable";
  fill(find("#side"), [
    h("button.skip", { type: "button", onclick: () => find("main").focus() }, "Skip to the page"),
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Tend"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.gateway",
      h("span.state", { "data-state": state, title: `Version ${status?.version}` }, capital(spaced(state))),
      h("button.plain", { type: "button", onclick: leave }, "Sign out"),
    ),
  ]);
}

function banner() {
  if (!isConnected) {
    return h("p.banner.bad", "The gateway has stopped or cannot be reached, so this may be out of date. Reconnecting…");
  }
  if (status?.state === "draining") {
    return h("p.banner.warn", "The gateway is stopping or restarting. It finishes what runs, and takes no new work.");
  }
  if (status?.state === "restarting") {
    return h("p.banner.warn", "The gateway is restarting. Commands go on, and turns wait until it is back.");
  }
  if (!status || !hasRestarted) return null;
  const isNewer = status.version !== firstVersion;
  const close = () => {
    hasRestarted = false;
    return isNewer ? location.reload() : draw();
  };
  return h(
    "p.banner.good",
    `The gateway restarted on ${exact(status.started_at)}${isNewer ? `, as version ${status.version}` : ""}.`,
    h("button", { type: "button", onclick: close }, isNewer ? "Load its dashboard" : "Dismiss"),
  );
}

function leave() {
  signOut().then(
    () => location.reload(),
    (error) => alert(`The sign-out failed: ${Problem.of(error).message}. Try again.`),
  );
}
