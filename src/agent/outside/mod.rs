//! Runs an outside agent's turn as one external step, during which Tend answers its requests and meters its spend.

mod acp;
pub mod permissions;
pub mod supervision;
pub mod tool_server;
mod updates;

use std::future::pending;

use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, watch},
};
use tokio_util::sync::CancellationToken;

pub use self::tool_server::relay_to_a_turn;
use self::{
    acp::{Failure, Prompt},
    supervision::Attendance,
    tool_server::LentTools,
    updates::{Heard, Updates},
};
use super::{
    calls,
    prompt_context::{MAX_FILE_BYTES, TAIL_BYTES},
    turn_context::AtWork,
};
use crate::{
    bus::Progress,
    domain::{
        account::{Account, Overdrawn},
        agent::tool::EffectClass,
        base::text::quoted,
        budget::spend::Spend,
        run::{
            end::{Ending, Reason},
            journal::{Action, StepResult},
            turn::{
                conversation,
                outside::{self, Caution, MODEL_NAME, Meter},
                window,
            },
        },
    },
    process::{Peer, Program},
    store::{Journal, Stop},
    tools::{SteeringGuard, Workspace},
};

impl AtWork<'_> {
    /// Runs the outside agent. If the turn may not change the steering files, any changes to them are undone.
    pub async fn ask_outside_agent(&self, journal: &mut Journal) -> Result<(), Stop> {
        if self.toolbox.may_steer() {
            return self.run_outside_agent(journal).await;
        }
        let guard = SteeringGuard::begin(self.means.config, self.toolbox.workspace.root());
        let guard = self.means.unless_halted(guard).await?.map_err(|error| journal.cannot_start(error))?;
        let ended = self.run_outside_agent(journal).await;
        guard.end(journal).await;
        ended
    }

    async fn run_outside_agent(&self, journal: &mut Journal) -> Result<(), Stop> {
        let name = &self.turn.agent;
        let cannot_start = |error: String| Ending::failed(Reason::CannotStart, format!("agent {name:?} {error}"));
        let arguments = self.toolbox.agent.acp.as_ref().ok_or_else(|| cannot_start("has no `acp` any more".into()))?;
        let (requests, requested) = mpsc::channel(1);
        let offers = Some(self.toolbox.offers()).filter(|offers| !offers.is_empty());
        let lent_tools = offers.map(|offers| LentTools::open(&journal.run.id, offers, requests.clone())).transpose();
        let lent_tools = lent_tools.map_err(|error| cannot_start(format!("cannot be given Tend's tools: {error}")))?;
        let caution = Caution {
            is_in_doubt: journal.in_doubt().await?.is_some(),
            is_in_a_shared_chat: self.turn.shared_chat.is_some(),
            is_exposed: self.toolbox.exposure.is_exposed(),
        };
        let guarded = outside::guarded(&self.turn.tools, &self.turn.approve, caution);
        let text = self.means.unless_halted(self.prompt(journal, !guarded.is_empty())).await?;
        let cancel = CancellationToken::new();
        let prompt = Prompt {
            folder: self.toolbox.workspace.root(),
            text: text.map_err(|error| Ending::failed(Reason::CannotStart, error))?,
            guarded: &guarded,
            options: outside::session_options(&self.turn.tools, &guarded),
            lent_tools: lent_tools.as_ref().map(LentTools::launcher),
            cancel: cancel.clone(),
        };

        let account = self.means.account(&journal.run, MODEL_NAME);
        let no_spend = Meter::default().spend();
        let action = Action::Acp { opening: self.opening.clone() };
        calls::begin(journal, action, EffectClass::External, &account, no_spend, Vec::new()).await?;
        let (process, stdout, stdin) = match self.start(journal, arguments).await {
            Ok(started) => started,
            Err(error) => {
                let result = StepResult::Error(format!("agent {name:?}: {error}"));
                return Ok(journal.finish_call(result, Vec::new(), account, no_spend).await?);
            }
        };
        journal.note_child(process.identity.clone()).await;

        let (metering, meter) = watch::channel(Meter::default());
        let asking = acp::ask((stdout, stdin), prompt, Updates::new(metering, self.show(journal)), requests);
        let serving_tools = async {
            if let Some(lent_tools) = &lent_tools {
                lent_tools.serve().await;
            }
            pending().await
        };
        let exchange = self.means.unless_halted(async {
            tokio::select! {
                answer = asking => answer,
                never = serving_tools => never,
            }
        });
        let mut supervision =
            Attendance { journal, account: &account, requests: requested, meter, cancel, overdrawn: None };
        let answer = self.attend(&mut supervision, exchange).await;
        process.end().await;
        if matches!(answer, Ok(Ok(_))) && lent_tools.as_ref().is_some_and(|lent_tools| !lent_tools.was_started()) {
            tracing::warn!(
                "agent {name:?} did not start the MCP server with Tend's tools, so it could set no reminder and send \
                 no message; it may have to be told to trust its workspace"
            );
        }
        let (spend, exceeded) = (supervision.meter.borrow().spend(), supervision.overdrawn);
        self.conclude(journal, &process, answer, (account, spend), exceeded).await
    }

    async fn start(&self, journal: &Journal, arguments: &[String]) -> Result<(Peer, ChildStdout, ChildStdin), String> {
        let run = journal.run.id.to_string();
        let program = Program {
            mark: run.clone(),
            arguments,
            cwd: self.toolbox.workspace.root(),
            env: self.toolbox.agent.env.exposed(),
            secret_variables: &self.means.config.secrets.variables,
            sandbox: None,
        };
        Ok(Peer::start(program, vec![run]).await?)
    }

    /// Journals the result of the agent's step. The run is lost if the agent broke off after it had used its tools.
    async fn conclude(
        &self,
        journal: &mut Journal,
        process: &Peer,
        answer: Result<Result<StepResult, Failure>, Stop>,
        (account, spend): (Account, Spend),
        exceeded: Option<Overdrawn>,
    ) -> Result<(), Stop> {
        let name = &self.turn.agent;
        let result = match answer {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(Failure { cause, may_have_acted: false })) => {
                Ok(StepResult::Error(format!("agent {name:?}: {}", process.post_mortem(&cause).await)))
            }
            Ok(Err(Failure { cause, .. })) => {
                let cause = process.post_mortem(&cause).await;
                let error = format!("agent {name:?} broke off in the middle of its work: {cause}");
                Err(Ending::lost(Reason::UncertainEffect, error).into())
            }
            Err(stop) => Err(stop),
        };
        match result {
            Ok(result) => {
                let stopped_by = exceeded.filter(|_| result.error().is_some());
                journal.finish_call(result, Vec::new(), account, spend).await?;
                stopped_by.map_or(Ok(()), |exceeded| Err(Ending::failed(Reason::Budget, exceeded.cause()).into()))
            }
            // The step stays unfinished, and is charged the last usage that the agent reported.
            Err(stop) => {
                journal.note_usage(&account, spend).await?;
                Err(stop)
            }
        }
    }

    /// Builds the prompt. The program starts afresh for each turn, so the prompt includes the instructions and the
    /// session's recent history.
    async fn prompt(&self, journal: &Journal, is_guarded: bool) -> Result<String, String> {
        let tagged =
            |tag: &str, text: String| (!text.is_empty()).then(|| format!("<{tag}>\n{}\n</{tag}>", text.trim()));
        // Claude Code loads `CLAUDE.md` together with its settings. A guarded turn disables those, so Tend adds the
        // file.
        let read = |workspace: &Workspace| workspace.read("CLAUDE.md", 0, MAX_FILE_BYTES).ok();
        let claude_md = if is_guarded { self.toolbox.workspace.run(read).await? } else { None };
        let claude_md = claude_md.map(|(bytes, _)| journal.redactor.text(&String::from_utf8_lossy(&bytes)));
        let parts = [
            tagged("instructions", self.context.preamble.system()),
            tagged("CLAUDE.md", claude_md.unwrap_or_default()),
            tagged(
                "earlier-conversation",
                window::as_text(&self.context.past.shown_to(MODEL_NAME).entries(TAIL_BYTES)),
            ),
            Some(self.opening.text.clone()),
            // A lost turn that a person has resolved keeps its earlier calls of Tend's tools, so the agent is shown
            // them.
            tagged("already-done", window::as_text(&conversation::exchanges(journal.run.payload_steps()))),
        ];
        Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
    }

    /// Returns a callback that publishes the agent's text and tool calls as progress, and logs its warnings.
    fn show(&self, journal: &Journal) -> impl Fn(Heard) + Send + 'static {
        let (bus, redactor, run) = (self.means.bus.clone(), journal.redactor.clone(), journal.run.id.clone());
        let shown = redactor.stream({
            let (bus, run) = (bus.clone(), run.clone());
            move |text| bus.show(Progress::Text { run: run.clone(), text })
        });
        move |update| match update {
            Heard::Text(text) => shown.push(&text),
            Heard::Tool(title) => {
                bus.show(Progress::Tool { run: run.clone(), name: redactor.text(&title), arguments: String::new() })
            }
            Heard::Warning(text) => tracing::warn!("the agent of {run} warns: {}", quoted(&redactor.text(&text))),
        }
    }
}
