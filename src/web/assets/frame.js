// Draws the frame around every page: the menu, the banners that show the gateway's state, and the toasts.

import { signOut } from "./core/api.js";
import { h } from "./core/dom.js";
import { forgetDrafts } from "./core/drafts.js";
import { isConnected } from "./core/events.js";
import { capital, exact, spaced } from "./core/format.js";
import { useObserved } from "./core/observable.js";
import { go, here } from "./core/router.js";
import { action, Toast } from "./parts/actions.js";
import { icon } from "./parts/icons.js";
import { unreadCount } from "./parts/layout.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";

const SECTIONS = /** @type {const} */ ([
  "overview",
  "inbox",
  "chat",
  "jobs",
  "runs",
  "goals",
  "heartbeat",
  "memory",
  "outbox",
  "spend",
  "gateways",
]);
/** The keys that open the first ten sections. */
const SHORTCUTS = "1234567890";

/** @param {string} section */
const addressOf = (section) => (section === "overview" ? "#/" : `#/${section}`);

/** @param {{status: Api.GatewayStatus | undefined, page: Child}} props */
export function Frame({ status, page }) {
  const [{ names, query }, isUp] = [useObserved(here), useObserved(isConnected)];
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const section = SECTIONS.find((section) => section === (names[0] ?? "overview"));

  const marks = `${status?.troubles ? "⚠ " : ""}${status?.messages.unread ? `(${unreadCount(status)}) ` : ""}`;
  useEffect(() => {
    document.title = `${marks}${capital(section ?? "not found")} · Tend`;
  }, [marks, section]);

  // A new page begins at its top, and takes the focus from the link that led to it.
  useLayoutEffect(() => {
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [names.join("/"), query.get("cursor")]);

  useEffect(() => {
    /** @param {KeyboardEvent} event */
    const onKey = (event) => handleShortcut(event, main.current);
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  return [
    h(Menu, { status, section, isUp, skip: () => main.current?.focus() }),
    h(
      `div.column.${isUp ? "" : "cut-off"}`,
      h("div.banners", { role: "status" }, h(Banner, { status, isUp })),
      h("main", { tabindex: -1, ref: main }, page),
    ),
    h(Toast, {}),
  ];
}

/** @type {(event: KeyboardEvent, main: HTMLElement | null) => void} */
function handleShortcut(event, main) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping && event.key === "Escape") main?.focus();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const [section, field] = [SECTIONS[SHORTCUTS.indexOf(event.key)], main?.querySelector("[data-slash]")];
  if (section) go(addressOf(section));
  if (event.key === "/" && field instanceof HTMLElement) {
    event.preventDefault();
    field.focus();
  }
}

/** @param {{status: Api.GatewayStatus | undefined, section: string | undefined, isUp: boolean, skip: () => void}} props */
function Menu({ status, section, isUp, skip }) {
  // A phone has room for only the first few sections, until this is set.
  const [isOpen, setOpen] = useState(false);
  /** @type {Record<string, Child>} */
  const counts = {
    overview: Boolean(status?.troubles) && h("span.count.bad", String(status?.troubles)),
    inbox: status && status.messages.unread > 0 && h("span.count.busy", unreadCount(status)),
  };
  const links = SECTIONS.map((name, index) =>
    h(
      "a",
      { href: addressOf(name), "aria-current": name === section && "page", "aria-keyshortcuts": SHORTCUTS[index] },
      { onClick: () => setOpen(false) },
      icon(name),
      h("span.label", capital(name)),
      counts[name],
    ),
  );
  const more = h(
    "button.more",
    { type: "button", "aria-expanded": String(isOpen), onClick: () => setOpen(!isOpen) },
    icon("more"),
    h("span.label", "More"),
  );
  const state = isUp ? (status?.state ?? "ready") : "unreachable";
  return h(
    `header.side.${isOpen ? "open" : ""}`,
    h("button.skip", { type: "button", onClick: skip }, "Skip to the page"),
    h("a.brand", { href: "#/" }, h("img", { src: "icons/icon.svg", alt: "", width: 26, height: 26 }), "Tend"),
    h("nav", { "aria-label": "Pages" }, links.slice(0, 4), more, links.slice(4)),
    h(
      "div.gateway",
      h("span.state", { "data-state": state }, capital(spaced(state))),
      action("Sign out", () => signOut().then(forgetDrafts), { kind: "plain" }),
    ),
  );
}

/** @param {{status: Api.GatewayStatus | undefined, isUp: boolean}} props */
function Banner({ status, isUp }) {
  const [known, setKnown] = useState(status);
  if (!known && status) setKnown(status);
  if (!isUp) {
    return h("p.banner.bad", "The gateway has stopped or cannot be reached, so this may be out of date. Reconnecting…");
  }
  if (status?.state === "draining") {
    return h("p.banner.warn", "The gateway is stopping or restarting. It finishes what runs, and takes no new work.");
  }
  if (status?.state === "restarting") {
    return h("p.banner.warn", "The gateway is restarting. Commands go on, and turns wait until it is back.");
  }
  if (!status || !known || status.gateway === known.gateway) return null;
  const isNewer = status.version !== known.version;
  const onClick = () => (isNewer ? location.reload() : setKnown(status));
  return h(
    "p.banner.good",
    `The gateway restarted on ${exact(status.started_at)}${isNewer ? `, as version ${status.version}` : ""}.`,
    h("button", { type: "button", onClick }, isNewer ? "Load its dashboard" : "Dismiss"),
  );
}
