//! Passes a result that could not be delivered to the session that requested the task, so that the agent knows about
//! it.

use super::{JobCreator, catalog::Catalog};
use crate::domain::{
    agent::tool::ToolSet,
    base::{
        session_key::{MAIN, SessionKey},
        text::{one_line_excerpt, start_of},
    },
    effect::Effect,
    message::outbox::Message,
    run::{
        Origin,
        input::Input,
        plan::{Plan, Turn, TurnRequest},
        system_event::NewSystemEvent,
    },
};

const MAX_RESULT_CHARS: usize = 16_000;

/// Returns the session that requested a run. That is the main session for `tend run`, and the creating session for an
/// agent's job. The operator's own jobs have no such session.
pub fn requester(origin: Origin, creator: Option<JobCreator>) -> Option<SessionKey> {
    match creator {
        Some(JobCreator { session: Some(session), .. }) => Some(session),
        Some(JobCreator { agent, is_guest, .. }) => (!is_guest).then(|| SessionKey::new(&agent, MAIN)),
        None => (origin == Origin::Task).then(|| SessionKey::new(MAIN, MAIN)),
    }
}

/// Returns the effect that queues an event to wake the session, or `None` if the agent has no model. The woken turn
/// replies to the owner. It gets no tools, because the task may have had none.
pub fn wake(message: &Message, session: &SessionKey, catalog: &Catalog) -> Option<Effect> {
    let (agent, name) = session.parts();
    let run = message.run.as_ref()?;
    let turn = Turn { tools: ToolSet::default(), ..catalog.session_turn(agent, name, TurnRequest::Events) };
    let wake = Plan::for_turn(turn, Some(catalog.routes.owner.route.clone())).require_model().ok()?;
    let of_job = message.job.as_ref().map(|job| format!(" of job \"{job}\"")).unwrap_or_default();
    let error = one_line_excerpt(message.error.as_deref().unwrap_or_default());
    let text = format!("The result of task {run}{of_job} could not be delivered to {} ({error}).", message.route);
    let source = format!("task {run}");
    let input = Input {
        source: source.clone(),
        text: start_of(&message.text, MAX_RESULT_CHARS),
        via: Vec::new(),
        result_of: None,
    };
    Some(Effect::QueueEvent(NewSystemEvent { input: Some(input), ..NewSystemEvent::new(text, source, wake) }))
}
