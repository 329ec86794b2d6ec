//! The commands that control the gateway: `reload`, `pause`, `resume`, `stop` and `restart`.

use std::env;

use reqwest::Method;
use tokio::time::{Instant, sleep};

use crate::{
    api::wire::{self, GatewayStatus, Reloaded},
    calendar::TimeDelta,
    cli::{
        CliResult, Context,
        client::{Client, GATEWAY_POLL_INTERVAL, RESTART_TIMEOUT},
        requester,
        ui::countdown::Countdown,
    },
    clock,
    domain::{
        base::{
            problem::{Problem, ProblemCode},
            text::pluralize,
        },
        gateway::pause,
    },
};

#[derive(clap::Args)]
pub struct NoWaitFlag {
    /// Return as soon as the drain has begun
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
pub struct Restart {
    /// A prompt for the main session, run once after the boot
    #[arg(long = "continue", value_name = "TEXT")]
    continuation: Option<String>,
    /// Where the report and the answer go [default: owner]
    #[arg(long, value_name = "ROUTE")]
    to: Option<String>,
    #[command(flatten)]
    waiting: NoWaitFlag,
}

#[derive(clap::Args)]
pub struct Pause {
    /// Pause only work that calls a model
    #[arg(long)]
    models: bool,
    /// Resume automatically after this long
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<TimeDelta>,
}

impl Pause {
    pub async fn run(self, context: &Context) -> CliResult {
        let Self { models, length } = self;
        if let Some(earlier) = context.client()?.get::<GatewayStatus>(&["status"]).await?.overview.pause {
            let earlier = pause::Pause::from(earlier).describe(clock::now());
            context.screen.note(format!("{earlier}. This takes the place of that pause."));
        }
        let status: GatewayStatus =
            context.client()?.send(Method::POST, &["pause"], &wire::PauseRequest { models, length }).await?;
        for run in status.overview.running.iter().filter(|run| !models || run.agent.is_some()) {
            context.screen.note(format!(
                "{} is still running. To end it: `tend tasks cancel {}`.",
                run.label(),
                run.id
            ));
        }
        let until = length.map_or_else(|| "until `tend resume`".to_owned(), |length| format!("for {length}"));
        let what = if models { "Unattended work that calls a model" } else { "Unattended work" };
        context.screen.show(&status, |_| format!("{what} is paused {until}."))
    }
}

pub async fn resume(context: &Context) -> CliResult {
    context.screen.show(&context.client()?.post(&["resume"]).await?, |_: &GatewayStatus| {
        "Tend is at work: neither paused nor in safe mode.".to_owned()
    })
}

pub async fn reload(context: &Context) -> CliResult {
    let reloaded: Reloaded = context.client()?.post(&["reload"]).await?;
    context.screen.warnings(&reloaded.warnings);
    context.screen.show(&reloaded, |reloaded| format!("Reloaded, with {}.", pluralize(reloaded.jobs as i64, "job")))
}

pub async fn stop(context: &Context, waiting: NoWaitFlag) -> CliResult {
    let client = context.client()?;
    let status = client.post(&["stop"]).await?;
    let stopped = waiting.wait_until_stopped(context, &client, &status).await?;
    context.screen.show(&status, |_| if stopped { "Stopped." } else { "Draining." }.to_owned())
}

impl Restart {
    pub async fn run(self, context: &Context) -> CliResult {
        let client = context.client()?;
        let request = wire::Restart { continuation: self.continuation, to: self.to, asked_by: requester() };
        let old = client.send(Method::POST, &["restart"], &request).await?;
        if !self.waiting.wait_until_stopped(context, &client, &old).await? {
            return context.screen.show(&old, |_| "Draining, and then restarting.".to_owned());
        }
        let gone = Instant::now();
        loop {
            match status(&client).await? {
                Some(new) => return context.screen.show(&new, |new| format!("Restarted, as version {}.", new.version)),
                None if gone.elapsed() < RESTART_TIMEOUT => sleep(GATEWAY_POLL_INTERVAL).await,
                None => {
                    return Err(Problem::failed("the gateway stopped, and has not come back").hint("Its log says why."));
                }
            }
        }
    }
}

impl NoWaitFlag {
    /// Waits until the gateway `old` has stopped, unless waiting is turned off. Returns whether it waited.
    async fn wait_until_stopped(
        &self,
        context: &Context,
        client: &Client,
        old: &GatewayStatus,
    ) -> Result<bool, Problem> {
        // `TEND_RUN` means that a job is running this command. The drain waits for that job, so waiting for the drain
        // would deadlock.
        if self.no_wait || env::var_os("TEND_RUN").is_some() {
            return Ok(false);
        }
        let mut countdown = Countdown::new(context.screen);
        while let Some(now) = status(client).await?.filter(|now| now.gateway == old.gateway) {
            countdown.update(&now, |_| true);
            sleep(GATEWAY_POLL_INTERVAL).await;
        }
        Ok(true)
    }
}

/// Returns the gateway's status, or `None` if no gateway is running.
async fn status(client: &Client) -> Result<Option<GatewayStatus>, Problem> {
    match client.get(&["status"]).await {
        Err(problem) if problem.code == ProblemCode::NoGateway => Ok(None),
        answer => answer.map(Some),
    }
}
