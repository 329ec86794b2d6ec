//! The commands that control the gateway: `reload`, `pause`, `resume`, `stop` and `restart`.

use std::env;

use reqwest::Method;
use tokio::time::{Instant, sleep};

use crate::{
    api::wire::{self, GatewayState, GatewayStatus, Reloaded},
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
        gateway::{pause, restart::describe_carried},
    },
};

#[derive(clap::Args)]
pub struct NoWaitFlag {
    /// Return as soon as it has begun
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
    /// Let running work finish first, as a stop does, instead of carrying commands over
    #[arg(long)]
    drain: bool,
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
        let Self { continuation, to, drain, waiting } = self;
        let request = wire::Restart { continuation, to, drain, asked_by: requester() };
        let old: GatewayStatus = client.send(Method::POST, &["restart"], &request).await?;
        if waiting.is_off() {
            let text =
                if old.state == GatewayState::Draining { "Draining, and then restarting." } else { "Restarting." };
            return context.screen.show(&old, |_| text.to_owned());
        }
        let (mut last_seen, mut countdown) = (Instant::now(), Countdown::new(context.screen));
        loop {
            match status(&client).await? {
                Some(GatewayStatus { restart_error: Some(error), state, .. }) if state != GatewayState::Draining => {
                    return Err(Problem::failed(format!("the restart is given up, and the old binary stays: {error}")));
                }
                Some(now) if (old.state, now.state) == (GatewayState::Restarting, GatewayState::Draining) => {
                    return Err(Problem::failed("the gateway was told to stop during the restart, and is draining")
                        .hint("The report, and any prompt to continue with, follow when you start it again."));
                }
                Some(now) if now.gateway == old.gateway => {
                    countdown.update(&now);
                    last_seen = Instant::now();
                }
                Some(new) => {
                    drop(countdown);
                    context.screen.warnings(&Vec::from_iter(new.store_error.clone()));
                    let carried = describe_carried(&new.carried_over);
                    return context.screen.show(&new, |new| format!("Restarted, as version {}.{carried}", new.version));
                }
                None if last_seen.elapsed() < RESTART_TIMEOUT => {}
                None => {
                    return Err(Problem::failed("the gateway stopped, and has not come back").hint("Its log says why."));
                }
            }
            sleep(GATEWAY_POLL_INTERVAL).await;
        }
    }
}

impl NoWaitFlag {
    /// `TEND_RUN` means that a run is executing this command. The gateway may wait for that run, so waiting for the
    /// gateway could deadlock.
    fn is_off(&self) -> bool {
        self.no_wait || env::var_os("TEND_RUN").is_some()
    }

    /// Waits until the gateway `old` has stopped, unless waiting is turned off. Returns whether it waited.
    async fn wait_until_stopped(
        &self,
        context: &Context,
        client: &Client,
        old: &GatewayStatus,
    ) -> Result<bool, Problem> {
        if self.is_off() {
            return Ok(false);
        }
        let mut countdown = Countdown::new(context.screen);
        while let Some(now) = status(client).await?.filter(|now| now.pid == old.pid) {
            countdown.update(&now);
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
