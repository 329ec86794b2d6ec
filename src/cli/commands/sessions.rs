//! The `tend sessions` commands.

use reqwest::Method;

use crate::{
    api::wire::{ResetSession, Session, SessionDetail, SessionReset, view},
    cli::{
        CliResult, Context,
        ui::screen::{cell, fields, or_dash, relative, verbatim},
    },
    domain::{
        base::{
            session_key::{MAIN, SessionKey},
            text::pluralize,
        },
        run::turn::window,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sessions that have had a turn
    List,
    /// Show a session's summary and its latest turns
    Show {
        #[command(flatten)]
        session: SessionArgs,
        /// How many turns to show
        #[arg(long, value_name = "N", default_value_t = 10)]
        limit: u32,
    },
    /// Forget a session's transcript, and let it take turns again if it was tombstoned
    Reset(SessionArgs),
}

#[derive(clap::Args)]
pub struct SessionArgs {
    /// The session, as NAME or AGENT/NAME
    #[arg(default_value = MAIN)]
    session: String,
    #[arg(long, default_value = MAIN)]
    agent: String,
}

impl Command {
    pub async fn run(self, context: &Context) -> CliResult {
        let (client, screen) = (context.client()?, context.screen);
        let key = |SessionArgs { session, agent }| SessionKey::named(&session, &agent);
        match self {
            Self::List => {
                let (sessions, _) = client.list(&["sessions"], &[], usize::MAX).await?;
                screen.list(
                    &sessions,
                    "No session has had a turn yet.",
                    ["SESSION", "TURNS", "LAST", "STATE"],
                    |session: &Session| {
                        [
                            cell(&session.session),
                            cell(session.turns),
                            or_dash(session.last_turn_at.map(relative)),
                            cell(state(session)),
                        ]
                    },
                )
            }
            Self::Show { session, limit } => screen
                .show(&client.get_with(&["sessions", &key(session).to_string()], &[("limit", limit)]).await?, describe),
            Self::Reset(session) => reset(context, &key(session)).await,
        }
    }
}

pub async fn reset(context: &Context, session: &SessionKey) -> CliResult {
    let (agent, name) = session.parts();
    let body = ResetSession { session: Some(name.to_owned()) };
    let reset = context.client()?.send(Method::POST, &["agents", agent, "reset"], &body).await?;
    context.screen.show(&reset, |SessionReset { session, turns_forgotten }| {
        format!("Session {session} starts afresh, with {} forgotten.", pluralize(*turns_forgotten as i64, "turn"))
    })
}

fn state(session: &Session) -> String {
    match (&session.tombstoned_by, &session.busy_with, &session.in_doubt) {
        (Some(run), ..) => format!("tombstoned by {run}"),
        (_, Some(run), _) => format!("busy with {run}"),
        (.., Some(run)) => format!("in doubt about {run}"),
        _ => "idle".to_owned(),
    }
}

fn describe(SessionDetail { session, summary, transcript, .. }: &SessionDetail) -> String {
    let head = fields([
        ("session", Some(cell(&session.session))),
        ("state", Some(cell(state(session)))),
        ("turns", Some(cell(format!("{}, of which {} summarised", session.turns, session.summarised)))),
        ("summary", summary.as_ref().map(cell)),
    ]);
    let turns = transcript.iter().map(|turn| {
        let text = window::as_text(&view::each(turn.exchange.entries.clone()));
        format!("\n\n--- {}, {}\n{text}", turn.exchange.run, relative(turn.at))
    });
    head + &verbatim(&turns.collect::<String>())
}
