//! A result that could not be delivered goes to the session that asked for its task, so that the agent knows of it.

use super::{
    catalogue::Catalogue,
    effect::Effect,
    event::NewEvent,
    input::Input,
    job::Creator,
    message::Message,
    plan::{Ask, Plan, Turn},
    run::Origin,
    session::{MAIN, SessionKey},
    text::{quoted, start_of},
    tool::Tools,
};

const MAX_RESULT_CHARS: usize = 16_000;

/// The session that asked for a run. `tend run` belongs to the main one, and an agent's job to the one that made it.
/// The operator's own jobs have none.
pub fn requester(origin: Origin, creator: Option<Creator>) -> Option<SessionKey> {
    match creator {
        Some(Creator { session: Some(session), .. }) => Some(session),
        Some(Creator { agent, is_guest, .. }) => (!is_guest).then(|| SessionKey::new(&agent, MAIN)),
        None => (origin == Origin::Task).then(|| SessionKey::new(MAIN, MAIN)),
    }
}

/// The event that wakes the session. Its turn answers to the owner, and has no tools, since the task may have had none.
/// `None` where the agent has no model.
pub fn wake(message: &Message, session: &SessionKey, catalogue: &Catalogue) -> Option<Effect> {
    let ((agent, name), run) = (session.parts(), message.run.as_ref()?);
    let turn = Turn { tools: Tools::default(), ..catalogue.session_turn(agent, name, Ask::Events) };
    let wake = Plan::of_turn(turn, Some(catalogue.routes.owner.route.clone())).with_a_model().ok()?;
    let of_job = message.job.as_ref().map(|job| format!(" of job \"{job}\"")).unwrap_or_default();
    let error = quoted(message.error.as_deref().unwrap_or_default());
    let text = format!("The result of task {run}{of_job} could not be delivered to {} ({error}).", message.route);
    let source = format!("task {run}");
    let input = Input { source: source.clone(), text: start_of(&message.text, MAX_RESULT_CHARS), via: Vec::new() };
    Some(Effect::QueueEvent(NewEvent { input: Some(input), ..NewEvent::new(text, source, wake) }))
}
