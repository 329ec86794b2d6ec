// Starts the dashboard: signs in, shows the page that the URL names, and listens for events.

import { forgetSessionToken, isSignedIn, Problem, signIn } from "./api.js";
import { find, h } from "./dom.js";
import { follow, listeners } from "./events.js";
import { relative } from "./format.js";
import { noteLink, noteStatus, SECTIONS } from "./frame.js";
import { chat } from "./pages/chat.js";
import { goalForm } from "./pages/goal_form.js";
import { goal, goals } from "./pages/goals.js";
import { heartbeat } from "./pages/heartbeat.js";
import { jobForm } from "./pages/job_form.js";
import { job, jobs } from "./pages/jobs.js";
import { message, outbox } from "./pages/outbox.js";
import { overview } from "./pages/overview.js";
import { run, runs } from "./pages/runs.js";
import { spend } from "./pages/spend.js";
import { explain } from "./parts/actions.js";
import { heading } from "./parts/layout.js";
import { focusPage, here, isTypedIn, read, refresh, show } from "./view.js";

/** The polling interval. Some changes produce no event, such as a channel's health or a step of a command. */
const READ_ANYWAY_MS = 15_000;
const PICKER = ".chat select";

/** @type {Record<string, Page>} */
const PAGES = {
  "": overview,
  jobs,
  "jobs/*": job,
  "jobs/*/edit": jobForm,
  "jobs/new/job": jobForm,
  runs,
  "runs/*": run,
  chat,
  "chat/*": chat,
  goals,
  "goals/new": goalForm,
  "goals/*": goal,
  heartbeat,
  outbox,
  "outbox/*": message,
  spend,
};

/** @type {Page} */
const nowhere = () => Promise.reject(new Problem({ code: "not_found", message: "there is no such page", hint: null }));

/** @param {string[]} names */
function pageAt(names) {
  for (const [route, page] of Object.entries(PAGES)) {
    const parts = route.split("/").filter(Boolean);
    if (parts.length === names.length && parts.every((part, index) => part === "*" || part === names[index])) {
      return { page, named: names.filter((_, index) => parts[index] === "*") };
    }
  }
  return { page: nowhere, named: [] };
}

/** @param {Problem | null} problem */
function signedOut(problem) {
  document.body.classList.add("signed-out");
  return h(
    "section.card.sign-in",
    h("img", { src: "icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Sign in to Tend"),
    problem && h("p.error", { role: "alert" }, explain(problem)),
    h("p", "Run this on the gateway's machine, and open the link that it prints."),
    h("pre", "tend dashboard"),
  );
}

/**
 * Returns the error view to show in place of a page that failed to load, or false to keep the page. A page that is
 * already drawn survives a temporary failure, along with everything that is typed in it.
 * @type {(problem: Problem, isBlank: boolean) => Child}
 */
function instead(problem, isBlank) {
  if (problem.code === "unauthorized") {
    forgetSessionToken();
    return signedOut(null);
  }
  const title = problem.code === "not_found" ? "Not found" : "This page cannot be shown";
  return (
    (isBlank || (problem.code === "not_found" && !isTypedIn())) && [
      heading(title),
      h("p.card.padded", explain(problem)),
    ]
  );
}

let [shownPath, isFollowing] = [/** @type {string | null} */ (null), false];

async function navigate() {
  const [main, { names, query }] = [find("main"), here()];
  if (names[0] === "sign-in") {
    history.replaceState(null, "", "#/");
    const problem = await signIn(names[1] ?? "").then(() => null, Problem.of);
    return problem && !isSignedIn() ? main.replaceChildren(signedOut(problem)) : void navigate();
  }
  if (!isSignedIn()) return main.replaceChildren(signedOut(null));
  document.body.classList.remove("signed-out");
  const [{ page, named }, path, before] = [pageAt(names), names.join("/"), shownPath];
  shownPath = path;
  const wasPicking = document.activeElement?.matches(PICKER);
  /** @param {Api.GatewayStatus} status */
  const load = (status) => {
    noteStatus(status);
    return page({ names: named, query: here().query, status });
  };
  await (path === before ? read() : show({ path, load, fail: instead }));
  if (path !== before || query.has("cursor")) scrollTo(0, history.state?.top ?? 0);
  if (path !== before && before !== null) focusPage();
  if (wasPicking && document.querySelector(PICKER)) find(PICKER).focus();
  if (!isFollowing) {
    isFollowing = true;
    follow(noteLink);
  }
}

/** @param {KeyboardEvent} event */
function jump(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping && event.key === "Escape") find("main").focus();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const [section, field] = [SECTIONS[Number(event.key) - 1], document.querySelector("[data-slash]")];
  if (section) location.hash = `#/${section.path}`;
  if (event.key === "/" && field instanceof HTMLElement) {
    event.preventDefault();
    field.focus();
  }
}

addEventListener("hashchange", navigate);
addEventListener("keydown", jump);
// Save the scroll position, so that the Back button can restore it.
addEventListener("click", () => history.replaceState({ top: scrollY }, ""));
addEventListener("beforeunload", (event) => isTypedIn() && event.preventDefault());
addEventListener("storage", () => isSignedIn() || navigate());
listeners.add((event) => event.kind === "text" || refresh());
setInterval(() => document.hidden || !isSignedIn() || refresh(), READ_ANYWAY_MS);
setInterval(() => {
  for (const time of document.querySelectorAll("time")) {
    const text = relative(time.dateTime);
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);
navigate();
