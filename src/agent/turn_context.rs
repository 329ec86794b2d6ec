//! Gathers, once for each attempt, everything that a turn needs to take its steps.

use futures_util::future::OptionFuture;

use super::{RunContext, attachments, prompt_context::PromptContext, turn_prompt};
use crate::{
    domain::{
        agent::tool::Tool,
        base::text::unknown_name_message,
        run::{
            end::{Reason, RunEnd},
            journal::TurnPrompt,
            plan::Turn,
            turn::{
                conversation,
                exposure::{Exposure, VisibleContext},
                seen_files,
            },
        },
    },
    store::{Journal, Stop},
    tools::{OpenDocuments, RemoteTools, Toolbox, Workspace, undo_interrupted_work_for_agent},
};

/// The state that the steps of one attempt at a turn share.
pub struct TurnContext<'a> {
    pub run_context: RunContext<'a>,
    pub turn: &'a Turn,
    pub opening: TurnPrompt,
    pub prompt_context: PromptContext,
    pub toolbox: Toolbox<'a>,
}

impl<'a> TurnContext<'a> {
    /// Undoes interrupted changes to the steering files, checks that the turn can run, and loads its prompt, workspace,
    /// tools and history.
    pub async fn prepare(journal: &Journal, turn: &'a Turn, run_context: RunContext<'a>) -> Result<Self, Stop> {
        let RunContext { config, bus, .. } = run_context;
        let undone =
            undo_interrupted_work_for_agent(&journal.store, config, &turn.agent, turn.workspace.as_deref()).await;
        undone.map_err(|error| journal.cannot_start(error))?;
        let open_goal = turn
            .persistent_session()
            .filter(|_| turn.is_chat())
            .map(|session| journal.store.open_goal(session.clone()));
        let open_goal = OptionFuture::from(open_goal).await.transpose()?.flatten();
        let stored_opening = conversation::turn_prompt(&journal.run.steps);
        let mut opening = match stored_opening {
            Some(opening) => opening.clone(),
            None => {
                turn_prompt::compose(
                    journal,
                    &attachments::with_transcripts(turn, &journal.run),
                    config,
                    open_goal.as_ref(),
                )
                .await?
            }
        };
        check_session(journal, turn).await?;
        let cannot_start = |error: String| RunEnd::failed(Reason::CannotStart, error);
        let agent = config.agent(&turn.agent).map_err(cannot_start)?;
        if turn.lacks_model() {
            return Err(RunEnd::skipped(Reason::NoModel, Some(turn.no_model_message())).into());
        } else if let Some(model) = turn.model.as_ref().filter(|model| !config.models.contains_key(*model)) {
            return Err(cannot_start(unknown_name_message("model", model, config.models.keys())).into());
        }
        let workspace = Workspace::for_agent(config, &turn.agent, turn.workspace.as_deref(), turn.shared_chat.as_ref());
        let workspace = workspace.await.map_err(|error| journal.cannot_start(error))?;
        if stored_opening.is_none() {
            attachments::unpack(journal, &workspace, &mut opening).await?;
        }
        let remote = if turn.is_acp {
            RemoteTools::default()
        } else {
            RemoteTools::gather(turn, config, run_context.servers).await
        };
        if let notices @ [_, ..] = &remote.health_effects()[..] {
            journal.apply_effects(notices.to_vec()).await?;
        }
        for (_, server_error) in remote.server_errors().filter(|_| stored_opening.is_none()) {
            opening.text += &format!("\n\nSay so if it matters: {server_error}");
        }
        let scratch_revision = opening.scratch_revision;
        let goal = journal.run.plan.goal.clone().filter(|_| turn.is_goal_turn()).or(open_goal.map(|goal| goal.id));
        let toolbox = Toolbox {
            config,
            bus,
            agent,
            turn,
            workspace,
            remote,
            scratch_revision,
            goal,
            exposure: Exposure::default(),
            sightings: Vec::new(),
            is_approved: false,
            documents: OpenDocuments::default(),
        };
        let prompt_context = PromptContext::gather(journal, &toolbox, opening.text.len()).await?;
        opening.follows_outside_text |= prompt_context.past.has_outside_text();
        Ok(Self { run_context, turn, opening, prompt_context, toolbox })
    }

    /// Recomputes the toolbox's exposure to outside text from what the model could see when it wrote the next call.
    pub fn update_exposure(&mut self, journal: &Journal) {
        let run = &journal.run;
        self.toolbox.exposure = Exposure::of(VisibleContext {
            instructions: &self.prompt_context.instructions(),
            skill_list: self.prompt_context.skill_list(),
            past: &self.prompt_context.past,
            opening: &self.opening,
            gate_output: run.gate_output().filter(|_| run.input.is_none()),
            steps: run.payload_steps(),
            takes_messages: self.turn.is_chat() && !self.turn.waits_for_tasks(),
            allowed_hosts: &self.toolbox.allowed_hosts(),
        });
    }

    /// Recomputes what the model had seen of the workspace's files when it wrote the next call.
    pub fn update_sightings(&mut self, journal: &Journal) {
        let PromptContext { past, preamble, .. } = &self.prompt_context;
        // A turn that cannot read could never catch up with a file that has changed since an earlier turn wrote it.
        let past = if self.turn.tools.has(Tool::Read.as_str()) { &past.turns[..] } else { &[] };
        self.toolbox.sightings = seen_files::sightings(past, preamble, journal.run.payload_steps());
    }
}

/// Fails the run if its session is tombstoned, which happens when the gateway keeps stopping during one of its turns.
async fn check_session(journal: &Journal, turn: &Turn) -> Result<(), Stop> {
    let Some(session) = turn.session.as_ref().filter(|_| turn.remembers) else { return Ok(()) };
    let Some(run) = journal.store.tombstoned_by(session.clone()).await? else { return Ok(()) };
    let command = session.reset_command();
    let error = format!(
        "session {session} takes no turns, since the gateway kept stopping in {run}; start it afresh with `{command}`"
    );
    Err(RunEnd::failed(Reason::Tombstoned, error).into())
}
