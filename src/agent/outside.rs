//! The turn of an outside agent: one external step, in which its requests for permission follow the turn's rules.

use super::{
    AtWork,
    acp::{self, Failure, Heard, Permission},
    calls,
    context::TAIL_BYTES,
};
use crate::{
    bus::{Change, Progress},
    clock,
    domain::{
        approval::{Question, Verdict},
        ending::{Ending, Reason},
        journal::{Action, StepResult},
        spend::Spend,
        tool::{EffectClass, Tool},
        window,
    },
    process::{Peer, Program},
    store::{self, Journal, Stop},
};

impl AtWork<'_> {
    pub async fn ask_outside_agent(&self, journal: &mut Journal) -> Result<(), Stop> {
        let name = &self.turn.agent;
        let no_program = || Ending::failed(Reason::CannotStart, format!("agent {name:?} has no `acp` any more"));
        let arguments = self.toolbox.agent.acp.as_ref().ok_or_else(no_program)?;
        // It does not say what it spends. So it is stopped by a budget that is used up, but adds to none.
        let (account, unknown) =
            (self.means.account(&journal.run, "(acp)"), Spend { estimated: true, ..Spend::default() });
        calls::begin(journal, Action::Acp { opening: self.opening.clone() }, EffectClass::External, &account, unknown)
            .await?;
        let result = self.converse(journal, arguments).await?;
        Ok(journal.finish_call(result, Vec::new(), account, unknown).await?)
    }

    async fn converse(&self, journal: &Journal, arguments: &[String]) -> Result<StepResult, Stop> {
        let (name, agent, run) = (&self.turn.agent, self.toolbox.agent, journal.run.id.clone());
        let program = Program {
            mark: run.to_string(),
            arguments,
            cwd: self.toolbox.workspace.root(),
            env: agent.env.exposed(),
            secret_variables: &self.means.config.secrets.variables,
            sandbox: None,
        };
        let (process, stdout, stdin) = match Peer::start(program, vec![run.to_string()]) {
            Ok(started) => started,
            Err(error) => return Ok(StepResult::Error(format!("agent {name:?}: {error}"))),
        };
        journal.note_child(process.identity.clone()).await;
        let (bus, redactor) = (self.means.bus.clone(), journal.redactor.clone());
        let show = move |heard| {
            bus.show(match heard {
                Heard::Text(text) => Progress::Text { run: run.clone(), text: redactor.text(&text) },
                Heard::Tool(title) => {
                    Progress::Tool { run: run.clone(), name: redactor.text(&title), arguments: String::new() }
                }
            });
        };
        let prompt = acp::Prompt { folder: self.toolbox.workspace.root(), text: self.prompt() };
        let asking = acp::ask(stdout, stdin, prompt, show, |permission| self.permits(journal, permission));
        let answer = self.means.unless_halted(asking).await;
        process.end().await;
        let Failure { cause, may_have_acted } = match answer? {
            Ok(result) => return Ok(result),
            Err(failure) => failure,
        };
        let cause = process.post_mortem(&cause).await;
        match may_have_acted {
            true => Err(Ending::lost(
                Reason::UncertainEffect,
                format!("agent {name:?} broke off in the middle of its work: {cause}"),
            )
            .into()),
            false => Ok(StepResult::Error(format!("agent {name:?}: {cause}"))),
        }
    }

    /// The program starts afresh for each turn, so it is told how the session has gone.
    fn prompt(&self) -> String {
        match window::as_text(&self.context.past.entries(TAIL_BYTES)) {
            earlier if earlier.is_empty() => self.opening.text.clone(),
            earlier => format!("<earlier-conversation>\n{earlier}\n</earlier-conversation>\n\n{}", self.opening.text),
        }
    }

    async fn permits(&self, journal: &Journal, permission: Permission) -> bool {
        let refusal = self.refusal(journal, permission).await.unwrap_or_else(|error| Some(error.to_string()));
        // The protocol has no place for the reason.
        refusal.inspect(|why| tracing::warn!("a request in {} is refused: {why}", journal.run.id)).is_none()
    }

    /// A request of no known kind could be anything, so it is held to the rules of every tool.
    async fn refusal(
        &self,
        journal: &Journal,
        Permission { tools, call }: Permission,
    ) -> store::Result<Option<String>> {
        if let Some(tool) = tools.iter().find(|tool| !self.turn.tools.has(tool.word())) {
            return Ok(Some(format!("there is no tool \"{tool}\" in this turn")));
        }
        let reaches_out = tools.iter().any(|&tool| !matches!(tool, Tool::Read | Tool::Fetch));
        for tool in tools.iter() {
            if let Some(rule) = self.toolbox.rule(journal, tool.word(), reaches_out).await? {
                let question = Question { tool: tool.to_string(), arguments: journal.redactor.data(call), rule };
                return match self.turn.can_ask() {
                    true => self.await_verdict(journal, question).await.map(Verdict::refusal),
                    false => Ok(Some(question.refuse_unattended())),
                };
            }
        }
        Ok(None)
    }

    async fn await_verdict(&self, journal: &Journal, question: Question) -> store::Result<Verdict> {
        let (store, mut changes) = (&journal.store, self.means.bus.subscribe());
        let id = store.ask_approval(journal.run.clone(), question).await?;
        loop {
            let approval = store.approval(id.clone()).await?;
            if approval.status != Verdict::Pending {
                return Ok(approval.status);
            }
            let news = async {
                while changes
                    .recv()
                    .await
                    .is_ok_and(|change| !matches!(change, Change::Approval { .. } | Change::Gateway))
                {}
            };
            if tokio::time::timeout(clock::until(approval.expires_at), news).await.is_err() {
                // A person may have got in first, and then that stands.
                store.decide_approval(id.clone(), Verdict::Expired, None).await.ok();
            }
        }
    }
}
