//! The table of all routes. The router and the OpenAPI document are both built from it.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    http::Method,
    routing::{MethodFilter, on},
};

use super::{
    Api,
    access::sign_in,
    agents::{self, conversations, notes, sessions},
    approvals, channels, confined, control, diagnosis, files, gmail, goals, health, hooks, imports,
    jobs::{self, forecast, timeline},
    mcp, metrics,
    openapi::{self, DescribeHandler, Operation},
    outbox, output, pings, stream, tasks, usage,
};

pub const PREFIX: &str = "/api/v1";
pub const METRICS: &str = "/metrics";

/// All routes, grouped by the middleware and the authentication that they need.
pub struct RouteTable {
    /// The routes that are refused while the gateway is draining.
    pub new_work: RouteGroup,
    pub always: RouteGroup,
    pub metrics: RouteGroup,
    /// The sign-in route. This group and those below it need no API token.
    pub sign_in: RouteGroup,
    pub hooks: RouteGroup,
    pub health: RouteGroup,
}

/// A group of routes, as both a router and a list of OpenAPI operations.
pub struct RouteGroup {
    prefix: &'static str,
    pub router: Router<Arc<Api>>,
    pub operations: Vec<Operation>,
}

impl RouteGroup {
    fn under(prefix: &'static str) -> Self {
        Self { prefix, router: Router::new(), operations: Vec::new() }
    }

    fn on<H, Extractors: 'static, Arguments>(
        mut self,
        method: Method,
        path: &str,
        handler: H,
        summary: &'static str,
    ) -> Self
    where
        H: Handler<Extractors, Arc<Api>> + DescribeHandler<Arguments>,
    {
        let (path, filter) = (format!("{}{path}", self.prefix), MethodFilter::try_from(method.clone()));
        self.router = self.router.route(&path, on(filter.expect("the table has only the usual methods"), handler));
        // OpenAPI has no mark for a parameter that takes the rest of the path.
        let path = path.replace("{*", "{");
        self.operations.push(Operation { method, path, summary, describe: H::describe });
        self
    }
}

impl RouteTable {
    pub fn new() -> Self {
        Self {
            new_work: new_work(),
            always: always(),
            metrics: RouteGroup::under("").on(Method::GET, METRICS, metrics::scrape, "Give the metrics to Prometheus"),
            sign_in: RouteGroup::under("").on(
                Method::POST,
                "/sign-in",
                sign_in::redeem,
                "Trade a link's code for a pass",
            ),
            hooks: hook_routes(),
            health: RouteGroup::under("").on(Method::GET, "/healthz", health::alive, "Say that the gateway runs").on(
                Method::GET,
                "/readyz",
                health::ready,
                "Say whether it takes events",
            ),
        }
    }
}

fn hook_routes() -> RouteGroup {
    let summary = "Call a job with `expect`; /start, /fail, /log or an exit status may follow the secret";
    let routes = RouteGroup::under("").on(Method::POST, "/hooks/{name}", hooks::call, "Give a job an event").on(
        Method::GET,
        "/hooks/{name}",
        hooks::call,
        "Call a job with `expect`",
    );
    // A route for GET also takes HEAD.
    [Method::GET, Method::POST, Method::PUT]
        .into_iter()
        .fold(routes, |routes, method| routes.on(method, "/hooks/{name}/{*secret}", pings::call, summary))
}

fn new_work() -> RouteGroup {
    RouteGroup::under(PREFIX)
        .on(Method::POST, "/reload", control::reload, "Read the config again")
        .on(Method::POST, "/restart", control::restart, "Start the binary anew, and carry running commands over")
        .on(Method::POST, "/jobs", jobs::add, "Add a job: a name, one trigger and one payload")
        .on(Method::PATCH, "/jobs/{name}", jobs::edit, "Change a job's keys")
        .on(Method::POST, "/jobs/{name}/enable", jobs::enable, "Enable a job")
        .on(Method::POST, "/jobs/{name}/run", jobs::run, "Run a job now")
        .on(Method::POST, "/jobs/{name}/replay", jobs::replay, "Give a job its failed events again")
        .on(Method::POST, "/jobs/{name}/backfill", jobs::backfill, "Run a job's past slots")
        .on(Method::POST, "/imports", imports::import, "Import jobs of another product, disabled")
        .on(Method::POST, "/imports/enable", imports::enable, "Enable the imported jobs")
        .on(
            Method::POST,
            "/confined/jobs",
            confined::add_job,
            "Add a job: a name, one of at, every and cron, and say or prompt",
        )
        .on(Method::PATCH, "/confined/jobs/{name}", confined::edit_job, "Change the keys of a job of yours")
        .on(Method::POST, "/confined/goals", confined::set_goal, "Have Tend's agent work until an objective is met")
        .on(Method::POST, "/channels/{name}/start", channels::start, "Start a channel's listener")
        .on(Method::POST, "/channels/{name}/test", channels::test, "Send a test message")
        .on(Method::POST, "/tasks", tasks::run, "Run a command as a task")
        .on(Method::POST, "/tasks/{id}/retry", tasks::retry, "Hand a task's result over again")
        .on(Method::POST, "/tasks/{id}/resolve", tasks::resolve, "Say whether a lost run took effect")
        .on(Method::POST, "/outbox/retry", outbox::retry_all, "Send all failed messages again")
        .on(Method::POST, "/outbox/{id}/retry", outbox::retry, "Send a message again")
        .on(Method::POST, "/agents/{agent}/chat", agents::chat, "Begin a turn with a message")
        .on(Method::POST, "/agents/{agent}/wake", agents::wake, "Wake an agent")
        .on(Method::POST, "/goals", goals::set, "Set a goal")
        .on(Method::POST, "/goals/{id}/resume", goals::resume, "Resume a goal")
        .on(Method::POST, "/goals/{id}/extend", goals::extend, "Raise a goal's budget")
}

fn always() -> RouteGroup {
    RouteGroup::under(PREFIX)
        .on(Method::GET, "/status", control::status, "Show schedule, work and delivery")
        .on(Method::POST, "/stop", control::stop, "Drain, and stop")
        .on(Method::POST, "/pause", control::pause, "Start no more unattended work")
        .on(Method::POST, "/resume", control::resume, "End a pause, or safe mode")
        .on(Method::GET, "/backup", control::backup, "Copy the database")
        .on(Method::GET, "/why/{subject}", diagnosis::why, "Explain a job, a run, a goal or a message")
        .on(Method::POST, "/doctor", diagnosis::doctor, "Check the config, the state and the ledger")
        .on(Method::GET, "/logs", diagnosis::logs, "Show the recent log")
        .on(Method::GET, "/logs/follow", stream::logs, "Follow the log")
        .on(Method::GET, "/events", stream::events, "Follow what changes")
        .on(Method::GET, "/openapi.json", openapi::serve, "Describe the API")
        .on(Method::POST, "/sign-in-links", sign_in::create_link, "Make a link that signs in to the dashboard")
        .on(Method::POST, "/sign-out", sign_in::sign_out, "Revoke the pass that this request carries")
        .on(Method::GET, "/jobs", jobs::list, "List jobs")
        .on(Method::GET, "/jobs/{name}", jobs::show, "Show a job")
        .on(Method::DELETE, "/jobs/{name}", jobs::remove, "Remove a job")
        .on(Method::POST, "/jobs/{name}/disable", jobs::disable, "Disable a job")
        .on(Method::GET, "/jobs/{name}/runs", jobs::runs, "List a job's runs")
        .on(Method::GET, "/job-changes", jobs::changes, "List the changes to jobs")
        .on(Method::GET, "/job-keys", jobs::keys::list, "List the keys that a job can have")
        .on(Method::GET, "/job-links", jobs::links, "List the jobs that follow one another or share a lock")
        .on(Method::GET, "/forecast", forecast::week, "Predict the coming week")
        .on(Method::GET, "/timeline", timeline::show, "List jobs with their past and coming runs")
        .on(Method::POST, "/next", timeline::preview, "Show when a job with these keys would run")
        .on(Method::GET, "/baseline", timeline::baseline, "Give the state that `tend plan` starts from")
        .on(Method::GET, "/tasks", tasks::list, "List runs")
        .on(Method::GET, "/tasks/audit", diagnosis::audit, "List what needs a look")
        .on(Method::GET, "/tasks/{id}", tasks::show, "Show a run, with its attempts, steps and messages")
        .on(Method::GET, "/tasks/{id}/output", output::show, "Show what a run's commands have printed")
        .on(Method::GET, "/tasks/{id}/output/follow", output::follow, "Follow what a run's commands print")
        .on(Method::POST, "/tasks/{id}/cancel", tasks::cancel, "Cancel a run")
        .on(Method::POST, "/tasks/{id}/dismiss", tasks::dismiss, "Give up a task's result")
        .on(Method::POST, "/tasks/{id}/notify", tasks::notify, "Choose what is told of a task")
        .on(Method::GET, "/outbox", outbox::list, "List messages")
        // Sending is allowed during a drain, because a command that is still finishing may have something to send.
        .on(Method::POST, "/outbox", outbox::send, "Send a message")
        .on(Method::POST, "/files", files::upload, "Upload a file, for a message or a chat to name")
        .on(Method::GET, "/files/{hash}", files::download, "Download a file")
        .on(Method::GET, "/outbox/{id}", outbox::show, "Show a message")
        .on(Method::POST, "/outbox/{id}/confirm", outbox::confirm, "Say that an unknown message has arrived")
        .on(Method::POST, "/outbox/dismiss", outbox::dismiss_all, "Give up all failed and unknown messages")
        .on(Method::POST, "/outbox/{id}/dismiss", outbox::dismiss, "Give up a message")
        .on(Method::GET, "/inbox", outbox::inbox, "List what was delivered to the inbox")
        .on(Method::POST, "/inbox/marks", outbox::mark, "Mark messages in the inbox as read or unread")
        .on(Method::GET, "/channels", channels::list, "List channels, with their health")
        .on(Method::POST, "/channels/{name}/stop", channels::stop, "Stop a channel's listener")
        .on(Method::PUT, "/gmail/{account}", gmail::sign_in, "Keep a mailbox's sign-in")
        .on(Method::POST, "/mcp/{name}/login", mcp::begin_login, "Begin a sign-in to an MCP server")
        .on(Method::PUT, "/mcp/{name}/login", mcp::finish_login, "Finish a sign-in to an MCP server")
        .on(Method::DELETE, "/mcp/{name}/login", mcp::logout, "Sign out of an MCP server")
        .on(Method::GET, "/agents", agents::list, "List agents")
        .on(Method::POST, "/agents/{agent}/recall", agents::recall, "Search notes, transcripts and results")
        .on(Method::POST, "/agents/{agent}/reset", agents::reset, "Start a session afresh")
        .on(Method::POST, "/agents/{agent}/command", agents::command, "Obey a chat command")
        .on(Method::GET, "/agents/{agent}/heartbeat", agents::last_heartbeat, "Show the last tick")
        .on(Method::GET, "/agents/{agent}/scratch", agents::scratch, "Show the heartbeat's scratch")
        .on(Method::PUT, "/agents/{agent}/scratch", agents::replace_scratch, "Replace the scratch")
        .on(Method::GET, "/agents/{agent}/notes", notes::list, "List an agent's notes")
        .on(Method::GET, "/agents/{agent}/note", notes::show, "Show a note")
        .on(Method::PUT, "/agents/{agent}/note", notes::save, "Replace or create a note")
        .on(Method::GET, "/conversations", conversations::list, "List conversations by title, the latest first")
        .on(Method::GET, "/conversations/{session}", conversations::show, "Show a page of a conversation")
        .on(Method::PUT, "/conversations/{session}/title", conversations::rename, "Rename a conversation")
        .on(Method::GET, "/sessions", sessions::list, "List sessions")
        .on(Method::GET, "/sessions/{session}", sessions::show, "Show a conversation")
        .on(Method::GET, "/approvals", approvals::list, "List approvals")
        .on(Method::GET, "/approvals/{id}", approvals::show, "Show an approval")
        .on(Method::POST, "/approvals/{id}/allow", approvals::allow, "Allow a tool call")
        .on(Method::POST, "/approvals/{id}/deny", approvals::deny, "Deny a tool call")
        .on(Method::POST, "/approvals/{id}/answer", approvals::answer, "Answer a job's question")
        .on(Method::GET, "/goals", goals::list, "List goals")
        .on(Method::GET, "/goals/{id}", goals::show, "Show a goal, with its evidence")
        .on(Method::GET, "/goals/{id}/events", goals::events, "List what happened to a goal")
        .on(Method::GET, "/goals/{id}/execution", goals::execution, "Show what a goal is doing")
        .on(Method::GET, "/goals/{id}/execution/attempts", goals::attempts, "List a goal's attempts")
        .on(Method::POST, "/goals/{id}/criteria", goals::add_criterion, "Add a criterion to a goal")
        .on(Method::POST, "/goals/{id}/pause", goals::pause, "Pause a goal")
        .on(Method::POST, "/goals/{id}/complete", goals::complete, "Declare a goal complete")
        .on(Method::POST, "/goals/{id}/abandon", goals::abandon, "Abandon a goal")
        .on(Method::GET, "/confined/jobs", confined::jobs, "List your jobs, with their next times")
        .on(Method::DELETE, "/confined/jobs/{name}", confined::remove_job, "Remove a job of yours")
        .on(Method::GET, "/confined/tasks", confined::tasks, "List the runs of your jobs, newest first")
        .on(Method::GET, "/confined/tasks/{id}", confined::task, "Show a run of yours, with its output and delivery")
        .on(Method::POST, "/confined/tasks/{id}/cancel", confined::cancel_task, "Cancel a run of yours")
        .on(Method::GET, "/confined/goals", confined::goals, "List your goals")
        .on(Method::GET, "/confined/goals/{id}", confined::goal, "Show a goal of yours, with its evidence")
        .on(Method::POST, "/confined/goals/{id}/abandon", confined::abandon_goal, "Abandon a goal of yours")
        .on(Method::POST, "/confined/outbox", confined::send, "Send the owner a message")
        .on(Method::GET, "/usage", usage::usage, "Show what models have used and cost")
        .on(Method::GET, "/budgets", usage::budgets, "Show how the daily budgets stand")
}
