//! The `tend approvals` commands.

use reqwest::Method;

use crate::{
    api::wire::{Answer, Approval, Requester},
    cli::{
        CliResult, Context, LimitArgs, requester,
        ui::screen::{cell, or_dash, relative},
    },
    domain::base::{id::ApprovalId, problem::Problem},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tool calls that are waiting for approval, and the questions that are waiting for an answer
    List {
        /// Include calls that are no longer waiting
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        listing: LimitArgs,
    },
    /// Allow one tool call
    Allow { id: ApprovalId },
    /// Deny one tool call
    Deny { id: ApprovalId },
    /// Answer a job's question, by an option's number or in words
    Answer { id: ApprovalId, text: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let approval = match self {
            Self::Allow { id } => decide(context, &id, true).await?,
            Self::Deny { id } => decide(context, &id, false).await?,
            Self::Answer { id, text } => {
                let answer = Answer { text, asked_by: requester() };
                context.client()?.send(Method::POST, &["approvals", &id.to_string(), "answer"], &answer).await?
            }
            Self::List { all, listing } => {
                let approvals = context.list(&["approvals"], &[("all", Some(all.to_string()))], listing).await?;
                return context.screen.list(
                    &approvals,
                    "Nothing waits for approval.",
                    ["ID", "SESSION", "STATUS", "ASKED", "CALL"],
                    row,
                );
            }
        };
        context.screen.show(&approval, |Approval { question, status, answer, run, .. }| match answer {
            Some(answer) => format!("The answer is {answer:?}, and {run} goes on."),
            None => format!("The call of {} is {status}, and {run} goes on.", question.tool),
        })
    }
}

pub async fn decide(context: &Context, id: &ApprovalId, allow: bool) -> Result<Approval, Problem> {
    let path = ["approvals", &id.to_string(), if allow { "allow" } else { "deny" }];
    context.client()?.send(Method::POST, &path, &Requester { asked_by: requester() }).await
}

fn row(Approval { id, session, question, status, created_at, .. }: &Approval) -> [comfy_table::Cell; 5] {
    let call = format!("{} {}", question.tool, question.arguments);
    [cell(id), or_dash(session.as_ref()), cell(status), cell(relative(*created_at)), cell(call)]
}
