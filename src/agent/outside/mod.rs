//! Runs an outside agent's turn as one external step, during which Tend answers its requests and meters its spend.

mod acp;
pub mod permissions;
pub mod supervision;
pub mod tool_server;
mod updates;

use std::future::pending;

use tokio::{
    net::unix::pipe,
    sync::{mpsc, watch},
};
use tokio_util::sync::CancellationToken;

pub use self::tool_server::relay_to_turn;
use self::{
    acp::{Failure, Prompt},
    supervision::Supervision,
    tool_server::ToolServer,
    updates::{AgentProgress, Updates},
};
use super::{
    calls,
    prompt_context::{MAX_FILE_BYTES, TAIL_BYTES},
    turn_context::TurnContext,
};
use crate::{
    agent::streamed_text::StreamedText,
    bus::Progress,
    domain::{
        account::{Account, BudgetExceeded},
        agent::tool::EffectClass,
        base::text::one_line_excerpt,
        budget::spend::Spend,
        run::{
            end::{Reason, RunEnd},
            journal::{StepAction, StepResult},
            turn::{
                conversation,
                outside::{self, GuardConditions, MODEL_NAME, UsageMeter},
                window,
            },
        },
    },
    process::{Program, StdioChild},
    store::{Journal, Stop},
    tools::{SteeringGuard, Workspace},
};

impl TurnContext<'_> {
    /// Runs the outside agent. If the turn may not change the steering files, any changes to them are undone.
    pub async fn ask_outside_agent(&self, journal: &mut Journal) -> Result<(), Stop> {
        if self.toolbox.may_steer() {
            return self.run_outside_agent(journal).await;
        }
        let guard = SteeringGuard::begin(self.run_context.config, self.toolbox.workspace.root());
        let guard = self.run_context.unless_halted(guard).await?.map_err(|error| journal.cannot_start(error))?;
        let ended = self.run_outside_agent(journal).await;
        guard.end(journal).await;
        ended
    }

    async fn run_outside_agent(&self, journal: &mut Journal) -> Result<(), Stop> {
        let name = &self.turn.agent;
        let cannot_start = |error: String| RunEnd::failed(Reason::CannotStart, format!("agent {name:?} {error}"));
        let arguments = self.toolbox.agent.acp.as_ref().ok_or_else(|| cannot_start("has no `acp` any more".into()))?;
        let (requests, requested) = mpsc::channel(1);
        let offers = Some(self.toolbox.offers()).filter(|offers| !offers.is_empty());
        let lent_tools = offers.map(|offers| ToolServer::open(&journal.run.id, offers, requests.clone())).transpose();
        let lent_tools = lent_tools.map_err(|error| cannot_start(format!("cannot be given Tend's tools: {error}")))?;
        let caution = GuardConditions {
            has_unknown_outcome: journal.uncertain_run().await?.is_some(),
            is_in_shared_chat: self.turn.shared_chat.is_some(),
            has_untrusted_input: self.toolbox.exposure.is_exposed(),
        };
        let guarded = outside::guarded_tools(&self.turn.tools, &self.turn.approve, caution);
        let text = self.run_context.unless_halted(self.outside_prompt(journal, !guarded.is_empty())).await?;
        let cancel = CancellationToken::new();
        let prompt = Prompt {
            folder: self.toolbox.workspace.root(),
            text: text.map_err(|error| RunEnd::failed(Reason::CannotStart, error))?,
            guarded: &guarded,
            options: outside::session_options(&self.turn.tools, &guarded),
            tool_relay: lent_tools.as_ref().map(ToolServer::relay_command),
            cancel: cancel.clone(),
        };

        let account = self.run_context.account(&journal.run, MODEL_NAME);
        let no_spend = UsageMeter::default().spend();
        let action = StepAction::Acp { opening: self.opening.clone() };
        calls::begin_within_budget(journal, action, EffectClass::External, &account, no_spend, Vec::new()).await?;
        let (process, stdout, stdin) = match self.start_outside_agent(journal, arguments).await {
            Ok(started) => started,
            Err(error) => {
                let result = StepResult::Error(format!("agent {name:?}: {error}"));
                return Ok(journal.finish_call(result, Vec::new(), account, no_spend).await?);
            }
        };
        journal.record_child(process.identity.clone()).await;

        let (metering, meter) = watch::channel(UsageMeter::default());
        let streamed = StreamedText::new(self.run_context.bus, &journal.run.id);
        let updates = Updates::new(metering, self.progress_callback(journal, streamed.clone()));
        let asking = acp::ask((stdout, stdin), prompt, updates, requests);
        let serving_tools = async {
            if let Some(lent_tools) = &lent_tools {
                lent_tools.serve().await;
            }
            pending().await
        };
        let exchange = self.run_context.unless_halted(async {
            tokio::select! {
                answer = asking => answer,
                never = serving_tools => never,
            }
        });
        let mut supervision =
            Supervision { journal, account: &account, requests: requested, meter, cancel, budget_exceeded: None };
        let answer = self.supervise(&mut supervision, exchange).await;
        process.terminate().await;
        if matches!(answer, Ok(Ok(_))) && lent_tools.as_ref().is_some_and(|lent_tools| !lent_tools.was_started()) {
            tracing::warn!(
                agent = %name,
                "agent {name:?} did not start the MCP server with Tend's tools, so it could set no reminder and send \
                 no message; it may have to be told to trust its workspace"
            );
        }
        let (spend, exceeded) = (supervision.meter.borrow().spend(), supervision.budget_exceeded);
        if !matches!(answer, Ok(Ok(StepResult::Reply(_)))) {
            journal.record_partial_text(&streamed.text()).await?;
        }
        self.record_outside_result(journal, &process, answer, (account, spend), exceeded).await
    }

    async fn start_outside_agent(
        &self,
        journal: &Journal,
        arguments: &[String],
    ) -> Result<(StdioChild, pipe::Receiver, pipe::Sender), String> {
        let run = journal.run.id.to_string();
        let program = Program {
            mark: run.clone(),
            arguments,
            cwd: self.toolbox.workspace.root(),
            env: self.toolbox.agent.env.exposed(),
            secret_variables: &self.run_context.config.secrets.variables,
            sandbox: None,
        };
        Ok(StdioChild::start(program, vec![run]).await?)
    }

    /// Journals the result of the agent's step. The run is lost if the agent broke off after it had used its tools.
    async fn record_outside_result(
        &self,
        journal: &mut Journal,
        process: &StdioChild,
        answer: Result<Result<StepResult, Failure>, Stop>,
        (account, spend): (Account, Spend),
        exceeded: Option<BudgetExceeded>,
    ) -> Result<(), Stop> {
        let name = &self.turn.agent;
        let result = match answer {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(Failure { cause, may_have_acted: false })) => {
                Ok(StepResult::Error(format!("agent {name:?}: {}", process.terminate_and_explain(&cause).await)))
            }
            Ok(Err(Failure { cause, .. })) => {
                let cause = process.terminate_and_explain(&cause).await;
                let error = format!("agent {name:?} broke off in the middle of its work: {cause}");
                Err(RunEnd::lost(Reason::UncertainEffect, error).into())
            }
            Err(stop) => Err(stop),
        };
        match result {
            Ok(result) => {
                let stopped_by = exceeded.filter(|_| result.error().is_some());
                journal.finish_call(result, Vec::new(), account, spend).await?;
                stopped_by.map_or(Ok(()), |exceeded| Err(RunEnd::failed(Reason::Budget, exceeded.cause()).into()))
            }
            // The step stays unfinished, and is charged the last usage that the agent reported.
            Err(stop) => {
                journal.record_usage(&account, spend).await?;
                Err(stop)
            }
        }
    }

    /// Builds the prompt. The program starts afresh for each turn, so the prompt includes the instructions and the
    /// session's recent history.
    async fn outside_prompt(&self, journal: &Journal, is_guarded: bool) -> Result<String, String> {
        let tagged =
            |tag: &str, text: String| (!text.is_empty()).then(|| format!("<{tag}>\n{}\n</{tag}>", text.trim()));
        // Claude Code loads `CLAUDE.md` together with its settings. A guarded turn disables those, so Tend adds the
        // file.
        let read = |workspace: &Workspace| workspace.read("CLAUDE.md", 0, MAX_FILE_BYTES).ok();
        let claude_md = if is_guarded { self.toolbox.workspace.run(read).await? } else { None };
        let claude_md = claude_md.map(|(bytes, _)| journal.redactor.redact_text(&String::from_utf8_lossy(&bytes)));
        let parts = [
            tagged("instructions", self.prompt_context.preamble.system()),
            tagged("CLAUDE.md", claude_md.unwrap_or_default()),
            tagged(
                "earlier-conversation",
                window::as_text(&self.prompt_context.past.shown_to(MODEL_NAME).entries(TAIL_BYTES)),
            ),
            Some(self.opening.text.clone()),
            // A lost turn that a person has resolved keeps its earlier calls of Tend's tools, so the agent is shown
            // them.
            tagged("already-done", window::as_text(&conversation::entries_after_prompt(journal.run.payload_steps()))),
        ];
        Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
    }

    /// Returns a callback that publishes the agent's text and tool calls as progress, and logs its warnings.
    fn progress_callback(&self, journal: &Journal, streamed: StreamedText) -> impl Fn(AgentProgress) + Send + 'static {
        let (bus, redactor, run) = (self.run_context.bus.clone(), journal.redactor.clone(), journal.run.id.clone());
        let shown = redactor.stream(move |text| streamed.publish(text));
        move |update| match update {
            AgentProgress::Text(text) => shown.push(&text),
            AgentProgress::Tool(title) => bus.publish_progress(Progress::Tool {
                run: run.clone(),
                name: redactor.redact_text(&title),
                arguments: String::new(),
            }),
            AgentProgress::Warning(text) => {
                tracing::warn!("the agent of {run} warns: {}", one_line_excerpt(&redactor.redact_text(&text)))
            }
        }
    }
}
