// Starts the dashboard: signs in, follows the gateway's status, and shows the page that the address names.

import { call, isSignedIn, Problem } from "./core/api.js";
import { h } from "./core/dom.js";
import { followEvents } from "./core/events.js";
import { setClock } from "./core/format.js";
import { useObserved } from "./core/observable.js";
import { useRead } from "./core/reading.js";
import { here } from "./core/router.js";
import { Frame } from "./frame.js";
import { ChatPage, ConversationsPage } from "./pages/chat/page.js";
import { GatewaysPage } from "./pages/gateways.js";
import { GoalFormPage } from "./pages/goals/form.js";
import { GoalPage } from "./pages/goals/goal.js";
import { GoalsPage } from "./pages/goals/list.js";
import { HeartbeatPage } from "./pages/heartbeat.js";
import { InboxPage } from "./pages/inbox.js";
import { JobFormPage } from "./pages/jobs/form.js";
import { JobPage } from "./pages/jobs/job.js";
import { JobsPage } from "./pages/jobs/list.js";
import { MemoryPage, NotePage } from "./pages/memory.js";
import { MessagePage, OutboxPage } from "./pages/outbox.js";
import { OverviewPage } from "./pages/overview.js";
import { RunsPage } from "./pages/runs/list.js";
import { RunPage } from "./pages/runs/run.js";
import { SignInPage } from "./pages/sign_in.js";
import { SpendPage } from "./pages/spend.js";
import { unready } from "./parts/layout.js";
import { useEffect, useErrorBoundary } from "./vendor/hooks.js";
import { render } from "./vendor/preact.js";

/** Some changes produce no event, such as a channel's health, and a hidden tab gets no events at all. */
const POLL_STATUS_MS = 30_000;

/** @type {Record<string, (place: Place) => Child>} */
const PAGES = {
  "": OverviewPage,
  inbox: InboxPage,
  "inbox/*": MessagePage,
  chat: ChatPage,
  "chat/all": ConversationsPage,
  "chat/*": ChatPage,
  jobs: JobsPage,
  "jobs/*": JobPage,
  "jobs/*/edit": JobFormPage,
  "jobs/new/job": JobFormPage,
  runs: RunsPage,
  "runs/*": RunPage,
  goals: GoalsPage,
  "goals/new": GoalFormPage,
  "goals/*": GoalPage,
  heartbeat: HeartbeatPage,
  memory: MemoryPage,
  "memory/*/*": NotePage,
  outbox: OutboxPage,
  "outbox/*": MessagePage,
  spend: SpendPage,
  gateways: GatewaysPage,
};

/** @param {Place} place */
function Page({ names, query, status }) {
  const [error] = useErrorBoundary(reportError);
  if (error) return unready(Problem.of(error));
  for (const [route, page] of Object.entries(PAGES)) {
    const parts = route.split("/").filter(Boolean);
    if (parts.length === names.length && parts.every((part, index) => part === "*" || part === names[index])) {
      return h(page, { names: names.filter((_, index) => parts[index] === "*"), query, status });
    }
  }
  return unready(new Problem({ code: "not_found", message: "there is no such page", hint: null }));
}

async function readStatus() {
  const status = await call("get", "/status");
  setClock(status.now);
  return status;
}

/**
 * Returns whether an event can change the counts in the menu, which are those of troubles and of unread messages.
 * @type {(event: Api.StreamEvent, status: Api.GatewayStatus | undefined) => boolean}
 */
function concernsMenu(event, status) {
  const mayEndTrouble = Boolean(status?.troubles);
  if (event.kind === "run") return mayEndTrouble || ["failed", "timed_out", "lost"].includes(event.status);
  if (event.kind === "job") return mayEndTrouble;
  if (event.kind === "message") return mayEndTrouble || event.route === "inbox" || event.status !== "delivered";
  return ["approval", "goal", "inbox", "session"].includes(event.kind);
}

function Dashboard() {
  const { names, query } = useObserved(here);
  const isOverview = names.length === 0;
  const { data: status, problem } = useRead(
    readStatus,
    [isOverview],
    (event, status) => (isOverview && ["run", "job", "message"].includes(event.kind)) || concernsMenu(event, status),
    { isList: true, pollMs: POLL_STATUS_MS },
  );
  useEffect(() => {
    const stop = new AbortController();
    followEvents(stop.signal);
    return () => stop.abort();
  }, []);
  const page = status ? h(Page, { key: names.join("/"), names, query, status }) : unready(problem);
  return h(Frame, { status, page });
}

function App() {
  const [hasPass, { names }] = [useObserved(isSignedIn), useObserved(here)];
  return hasPass && names[0] !== "sign-in" ? h(Dashboard, {}) : h(SignInPage, { names });
}

render(h(App, {}), /** @type {HTMLElement} */ (document.getElementById("app")));
