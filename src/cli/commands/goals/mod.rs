//! The `tend goals` commands.

pub mod progress;
pub mod screens;

use std::path::PathBuf;

use reqwest::Method;
use serde::Serialize;

use self::progress::{Since, follow};
use super::runs;
use crate::{
    api::wire::{AddCriterion, ExtendGoal, GoalDetail, GoalSet, Requester, ResumeGoal},
    cli::{CliResult, Context, LimitArgs, absolute, requester},
    domain::{
        base::id::GoalId,
        goal::{BudgetAmounts, GoalStatus, NewGoal},
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have an agent work towards an objective until it is verified or the budget is used up
    Set(Box<Set>),
    /// List goals, newest first
    List {
        /// Only goals with this status: active, paused, completed, abandoned or exhausted
        #[arg(long)]
        status: Option<GoalStatus>,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// Show a goal's checklist, gap, spend and evidence
    Show {
        id: GoalId,
        #[command(flatten)]
        waiting: WaitFlag,
    },
    /// List everything that has happened to a goal
    Events {
        id: GoalId,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// List the last 50 attempts at a goal's runs, with what recovery decided
    Attempts { id: GoalId },
    /// Add a condition that a goal must meet
    AddCriterion { id: GoalId, text: String },
    /// Pause a goal before its next call to a model
    Pause { id: GoalId },
    /// Resume a goal that is paused or waiting
    Resume {
        id: GoalId,
        /// An answer or a hint for the agent
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        #[command(flatten)]
        waiting: WaitFlag,
    },
    /// Add to a goal's budget, and reopen it if it is exhausted [default: as much as a new goal gets]
    Extend {
        id: GoalId,
        #[command(flatten)]
        budget: BudgetAmounts,
        #[command(flatten)]
        waiting: WaitFlag,
    },
    /// Mark a goal as completed, without verifying it
    Complete { id: GoalId },
    /// Abandon a goal
    Abandon { id: GoalId },
}

#[derive(clap::Args)]
pub struct Set {
    objective: String,
    /// A shell command that must exit with 0; it runs in the agent's sandbox, once now and after each turn
    #[arg(long = "check", value_name = "CMD")]
    checks: Vec<String>,
    /// A condition that the evaluator must find in the recorded tool results
    #[arg(long = "criterion", value_name = "TEXT")]
    criteria: Vec<String>,
    /// The agent that works on the goal [default: main]
    #[arg(long)]
    agent: Option<String>,
    /// The session to work in [default: a new one]
    #[arg(long)]
    session: Option<String>,
    /// The folder to work in [default: the agent's workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Where the goal's messages go [default: owner]
    #[arg(long, value_name = "ROUTE")]
    to: Option<String>,
    /// Take one turn, and each further one only when asked
    #[arg(long)]
    no_follow_up: bool,
    /// Do not run the checks now to see what they lack in the sandbox
    #[arg(long)]
    no_trial: bool,
    #[command(flatten)]
    waiting: WaitFlag,
    #[command(flatten, next_help_heading = "Budget (by default 20 turns and 200 calls)")]
    budget: BudgetAmounts,
}

#[derive(Default, clap::Args)]
pub struct WaitFlag {
    /// Show the goal's progress until it stops, and fail unless it is completed
    #[arg(long)]
    wait: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (asked_by, no_wait) = (requester(), WaitFlag::default());
        match self {
            Self::Set(set) => set.run(context).await,
            Self::List { status, listing } => {
                let query = [("status", status.map(|status| status.to_string()))];
                screens::list(context, &context.list(&["goals"], &query, listing).await?)
            }
            Self::Show { id, waiting: WaitFlag { wait: true } } => follow(context, &id, Since::Now).await,
            Self::Show { id, .. } => {
                context.screen.show(&context.client()?.get(&["goals", &id.to_string()]).await?, screens::describe)
            }
            Self::Events { id, listing } => {
                screens::events(context, &context.list(&["goals", &id.to_string(), "events"], &[], listing).await?)
            }
            Self::Attempts { id } => {
                let path = ["goals", &id.to_string(), "execution", "attempts"];
                screens::attempts(context, &context.client()?.list(&path, &[], usize::MAX).await?.0)
            }
            Self::AddCriterion { id, text } => {
                post_action(context, &id, "criteria", AddCriterion { text, asked_by }, no_wait).await
            }
            Self::Pause { id } => post_action(context, &id, "pause", Requester { asked_by }, no_wait).await,
            Self::Resume { id, note, waiting } => {
                post_action(context, &id, "resume", ResumeGoal { note, asked_by }, waiting).await
            }
            Self::Extend { id, budget, waiting } => {
                post_action(context, &id, "extend", ExtendGoal { budget, asked_by }, waiting).await
            }
            Self::Complete { id } => post_action(context, &id, "complete", Requester { asked_by }, no_wait).await,
            Self::Abandon { id } => post_action(context, &id, "abandon", Requester { asked_by }, no_wait).await,
        }
    }
}

impl Set {
    async fn run(self, context: &Context) -> CliResult {
        let Self { objective, checks, criteria, agent, session, cwd, to, no_follow_up, no_trial, waiting, budget } =
            self;
        let (cwd, follow_up) = (cwd.as_deref().map(absolute).transpose()?, Some(!no_follow_up));
        let trial = no_trial.then_some(false);
        let new = NewGoal {
            objective,
            checks,
            criteria,
            budget,
            agent,
            session,
            cwd,
            to,
            follow_up,
            trial,
            asked_by: requester(),
        };
        let set: GoalSet = context.client()?.send(Method::POST, &["goals"], &new).await?;
        let id = &set.detail.view.goal.id;
        context.screen.warnings(&set.warnings);
        if waiting.wait {
            context.screen.note(format!("{id} is set. Ctrl-C leaves it going."));
            return follow(context, id, Since::Start).await;
        }
        runs::warn_of_delays(context, true).await?;
        context.screen.note(format!("Follow it with `tend goals show {id} --wait`."));
        context.screen.show(&set, |_| id.to_string())
    }
}

/// Posts an action to `/goals/ID/VERB`, then prints the goal or follows it.
async fn post_action(
    context: &Context,
    id: &GoalId,
    verb: &str,
    body: impl Serialize,
    WaitFlag { wait }: WaitFlag,
) -> CliResult {
    let detail: GoalDetail = context.client()?.send(Method::POST, &["goals", &id.to_string(), verb], &body).await?;
    if wait { follow(context, id, Since::Now).await } else { context.screen.show(&detail, screens::describe) }
}
