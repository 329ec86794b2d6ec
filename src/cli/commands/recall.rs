//! The `tend recall` command.

use std::io::{IsTerminal, stdout};

use clap::builder::styling::Style;
use reqwest::Method;

use crate::{
    api::wire::RecallRequest,
    calendar::Zone,
    cli::{CliResult, Context, ui::screen::verbatim},
    config::Config,
    domain::{
        base::{problem::ProblemCode, session_key::MAIN},
        recall::{
            hits::{self, Hit, Recalled},
            words,
        },
    },
    gateway,
};

#[derive(clap::Args)]
pub struct Recall {
    #[command(flatten)]
    request: RecallRequest,
    /// The rest of a query that was typed without quotes
    #[arg(hide = true)]
    more_words: Vec<String>,
    /// The agent whose memory to search
    #[arg(long, default_value = MAIN)]
    agent: String,
}

impl Recall {
    /// Makes the search, in this process if no gateway is running.
    pub async fn run(self, context: &Context) -> CliResult {
        let Self { mut request, more_words, agent } = self;
        request.query.iter_mut().for_each(|query| query.extend(more_words.iter().map(|word| format!(" {word}"))));
        let path = ["agents", &agent, "recall"];
        let recalled: Recalled = match async { context.client()?.send(Method::POST, &path, &request).await }.await {
            Err(problem) if problem.code == ProblemCode::NoGateway => {
                gateway::recall(&context.paths, &agent, &request).await?
            }
            recalled => recalled?,
        };
        let (screen, query) = (context.screen, request.query.unwrap_or_default());
        screen.warnings(&Vec::from_iter(recalled.skipped.iter().map(|note| format!("skipped {note}"))));
        screen.show(&recalled.hits, |hits| emphasise(&verbatim(&describe(hits, context)), &query))?;
        if recalled.hits.is_empty() {
            screen.note("Nothing was found.");
        } else if recalled.has_more {
            screen.note(format!("There is more, from --offset {}.", request.offset.unwrap_or(0) + recalled.hits.len()));
        }
        if recalled.has_withheld {
            screen.note(hits::WITHHELD);
        }
        Ok(())
    }
}

fn describe(hits: &[Hit], context: &Context) -> String {
    let zone = Config::load_zone(&context.paths).unwrap_or_else(|_| Zone::utc());
    let group = |group: &Vec<&Hit>| {
        let mark = if group.iter().any(|hit| hit.untrusted) { " (has outside text)" } else { "" };
        format!("{}{mark}\n{}", hits::heading(group[0], &zone), hits::text_of(group))
    };
    hits::groups(hits).iter().map(group).collect::<Vec<_>>().join("\n\n")
}

/// In a terminal, makes the lines bold that have a word of the query, so that they stand out from their neighbours.
fn emphasise(text: &str, query: &str) -> String {
    let (terms, bold) =
        (words::of_query(query), if stdout().is_terminal() { Style::new().bold() } else { Style::new() });
    let has_a_term = |line: &str| terms.iter().any(|term| line.contains(&term.phrase));
    let line =
        |line: &str| if has_a_term(&line.to_lowercase()) { format!("{bold}{line}{bold:#}") } else { line.to_owned() };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
