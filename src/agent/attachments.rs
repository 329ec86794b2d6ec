//! Handles the files of a chat turn: transcribes speech, puts files in the workspace, and loads them into a request.

use super::{RunContext, calls::begin_within_budget};
use crate::{
    clock,
    domain::{
        agent::tool::EffectClass,
        message::attachment::{Attachment, File, FileKind},
        run::{
            end::{Reason, RunEnd},
            journal::{StepAction, TurnPrompt},
            open_run::OpenRun,
            parking::ParkReason,
            plan::{Turn, TurnRequest},
            start_error::StartError,
            turn::{
                files,
                request::{Part, Request},
                speech::{self, SpeechStep},
                workspace_copies,
            },
        },
    },
    models::transcription,
    store::{Journal, Stop},
    tools::Workspace,
};

impl RunContext<'_> {
    /// Makes one call to transcribe the message's speech, if any is left. Returns whether it did.
    pub(super) async fn transcribe_next(self, journal: &mut Journal) -> Result<bool, Stop> {
        let (file, service) = match speech::next(&journal.run.plan.files, &journal.run.steps, clock::now()) {
            SpeechStep::Transcribe(file) if let Some(service) = &self.config.transcription => (file.clone(), service),
            SpeechStep::Transcribe(_) | SpeechStep::Done => return Ok(false),
            SpeechStep::Wait(wait) => return Err(Stop::Parked(ParkReason::Retry(wait))),
            SpeechStep::Fail(error) => return Err(RunEnd::failed(Reason::ModelError, error).into()),
        };
        let account = self.account(&journal.run, &service.model);
        if account.has_cost_limit() && service.price_per_minute.is_none() {
            let error = "a `budget` limits its cost, but [transcription] has no `price_per_minute`; add one";
            return Err(RunEnd::failed(Reason::CannotStart, error).into());
        }
        let file = load(journal, &file).await?;
        let action = StepAction::Transcription { model: service.model.clone(), hash: file.attachment.hash.clone() };
        let estimate = transcription::estimate_spend(service, &file.attachment);
        begin_within_budget(journal, action, EffectClass::Read, &account, estimate, Vec::new()).await?;
        let (result, spend) = self.unless_halted(transcription::transcribe(service, file)).await?;
        Ok(journal.finish_call(result, Vec::new(), account, spend).await.map(|()| true)?)
    }
}

/// Returns the turn with the transcripts of its voice notes added to the person's message.
pub fn with_transcripts(turn: &Turn, run: &OpenRun) -> Turn {
    let spoken = |written| TurnRequest::Chat(speech::with_transcripts(written, &run.plan.files, &run.steps));
    Turn { ask: turn.chat_message().map_or_else(|| turn.ask.clone(), spoken), ..turn.clone() }
}

/// Puts the message's files in the workspace, and adds them to the turn's prompt. The sender's own voice note is left
/// out once its transcript stands for it.
pub async fn unpack(journal: &Journal, workspace: &Workspace, opening: &mut TurnPrompt) -> Result<(), Stop> {
    let run = &journal.run;
    let mut unpacked = Vec::new();
    for file in &run.plan.files {
        let is_transcribed = speech::has_transcript(&file.attachment, &run.steps);
        if file.is_senders_voice() && is_transcribed {
            continue;
        }
        let (content, path) = (
            workspace_copies::content_of(load(journal, &file.attachment).await?),
            workspace_copies::path_of(&file.attachment),
        );
        let write = move |folder: &Workspace| folder.add_attachment(&path, &content);
        let written = workspace.run(write).await.map_err(|error| journal.cannot_start(error))?;
        written.map_err(|error| journal.cannot_start(StartError::io("cannot put a file in the workspace", error)))?;
        unpacked.push(&file.attachment);
        opening.files.extend((!is_transcribed).then(|| file.attachment.clone()));
    }
    if !unpacked.is_empty() {
        opening.text += &format!("\n\n{}", journal.redactor.redact_text(&files::announce(&unpacked)));
    }
    Ok(())
}

/// Fills in the bytes of the request's files. A text file becomes text.
pub async fn load_into(request: &mut Request, journal: &Journal) -> Result<(), Stop> {
    for part in request.parts_mut() {
        let Part::File { attachment, .. } = part else { continue };
        *part = match journal.store.load_file(attachment.clone()).await? {
            None => Part::Text("[This message's file is no longer shown.]".to_owned()),
            Some(file) if attachment.kind() == FileKind::Text => {
                Part::Text(files::as_text(&file, |text| journal.redactor.redact_text(text)))
            }
            Some(File { attachment, content }) => Part::File { attachment, content },
        };
    }
    Ok(())
}

async fn load(journal: &Journal, attachment: &Attachment) -> Result<File, Stop> {
    let file = journal.store.load_file(attachment.clone()).await?;
    file.ok_or_else(|| RunEnd::failed(Reason::CannotStart, "one of its files has been pruned; send it again").into())
}
