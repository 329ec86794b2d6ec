//! The rules for what a person may give to one run of a job: environment variables and an input.

use std::collections::BTreeMap;

use super::{JobDefinition, JobSource, validate::MAX_ARGUMENT_BYTES};
use crate::domain::{
    base::{
        env_file::is_variable_name,
        problem::{Problem, ProblemCode},
        secret::Secret,
    },
    run::{
        input::{self, Input},
        plan::{Plan, Work},
    },
};

/// An input may be as large as the body of a webhook call, for which it can stand in.
pub const MAX_INPUT_BYTES: usize = 1024 * 1024;
/// Tend sets the variables whose names begin with this, and finds a command's processes by them.
const RESERVED_PREFIX: &str = "TEND_";

/// Adds `env` to the variables of the plan's command and of its gate, in place of any with the same names.
pub fn set_env(job: &JobDefinition, plan: &mut Plan, env: BTreeMap<String, String>) -> Result<(), Problem> {
    let refuse = |cause: String| Problem::invalid(format!("`env`: {cause}")).with_key("env");
    let own = if let Work::Command(command) = &mut plan.work { Some(command) } else { None };
    let mut commands: Vec<_> = own.into_iter().chain(plan.gate.as_mut().map(|gate| &mut gate.command)).collect();
    for (name, value) in env {
        if job.source == JobSource::Heartbeat {
            return Err(refuse("a heartbeat takes no variables; leave them out".to_owned()));
        } else if commands.is_empty() {
            let problem = refuse(format!("job {:?} has no `run` and no `gate`, so nothing would read it", job.name));
            return Err(problem.hint("To give a model some text, use --input."));
        } else if !is_variable_name(&name) {
            return Err(refuse(format!("{name:?} cannot name a variable; use letters, digits and \"_\"")));
        } else if name.starts_with(RESERVED_PREFIX) {
            return Err(refuse(format!("names that begin with {RESERVED_PREFIX} are Tend's own; rename {name}")));
        } else if value.contains('\0') || name.len() + 1 + value.len() > MAX_ARGUMENT_BYTES {
            return Err(refuse(format!("the value of {name} has a NUL or is over 128 KiB")).hint("Use --input."));
        }
        for command in &mut commands {
            command.env.insert(name.clone(), Secret::Text(value.clone()));
        }
        plan.env_by_hand.push(name);
    }
    Ok(())
}

/// Returns `text` as the input of a run of `job`, or fails if the run could not use it.
pub fn input(job: &JobDefinition, plan: &Plan, text: String) -> Result<Input, Problem> {
    let refuse = |cause: &str| Err(Problem::invalid(format!("`input`: {cause}")).with_key("input"));
    check_input_size(text.len())?;
    let is_fixed_text = matches!(plan.work, Work::Say(_)) && plan.gate.is_none();
    if job.source == JobSource::Heartbeat {
        refuse("a heartbeat takes no input; give it an event with `tend heartbeat wake`")
    } else if is_fixed_text && job.event_binding.is_none() {
        refuse(&format!("job {:?} only says a fixed text, so nothing would read it; leave it out", job.name))
    } else if text.contains('\0') {
        refuse("it has a NUL, so it is not text; encode it first, as with `base64`")
    } else {
        Ok(Input { source: input::BY_HAND.to_owned(), text, via: Vec::new(), result_of: None })
    }
}

pub fn check_input_size(bytes: usize) -> Result<(), Problem> {
    if bytes <= MAX_INPUT_BYTES {
        return Ok(());
    }
    let problem = Problem::new(ProblemCode::TooLarge, "`input`: it is over 1 MiB").with_key("input");
    Err(problem.hint("Have the job read the file itself, and give it the path."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::job::fixtures::{catalog, spec};

    fn job(keys: &str) -> (JobDefinition, Plan) {
        let catalog = catalog("");
        let job = catalog.define("fix", JobSource::Cli, spec(&format!("manual = true; {keys}")));
        let plan = catalog.plan(&job);
        (job, plan)
    }

    #[test]
    fn a_variable_needs_a_command_and_a_name_that_is_not_tends() {
        let long = "x".repeat(MAX_ARGUMENT_BYTES);
        for (keys, name, value, refusal) in [
            ("run = 'true'", "A", "", None),
            ("prompt = 'Go.'; gate = 'true'", "A", "1", None),
            ("prompt = 'Go.'", "A", "1", Some("no `run` and no `gate`")),
            ("run = 'true'", "TEND_RUN", "1", Some("Tend's own")),
            ("run = 'true'", "", "1", Some("cannot name")),
            ("run = 'true'", "A=B", "1", Some("cannot name")),
            ("run = 'true'", "A", "\0", Some("NUL")),
            ("run = 'true'", "A", &long, Some("128 KiB")),
        ] {
            let (job, mut plan) = job(keys);
            match (set_env(&job, &mut plan, [(name.to_owned(), value.to_owned())].into()), refusal) {
                (Ok(()), None) => assert_eq!(plan.env_by_hand, [name]),
                (Err(problem), Some(piece)) => assert!(problem.message.contains(piece), "{problem}"),
                (result, _) => panic!("{keys} {name}: {result:?}"),
            }
        }
    }

    #[test]
    fn an_input_is_text_of_a_limited_size_that_something_reads() {
        for (keys, text, is_accepted) in [
            ("run = 'cat'", "x".repeat(MAX_INPUT_BYTES), true),
            ("run = 'cat'", "x".repeat(MAX_INPUT_BYTES + 1), false),
            ("run = 'cat'", "a\0b".to_owned(), false),
            ("say = 'Hi.'", "x".to_owned(), false),
            ("say = 'Hi.'; gate = 'grep x'", "x".to_owned(), true),
        ] {
            let (job, plan) = job(keys);
            assert_eq!(input(&job, &plan, text).is_ok(), is_accepted, "{keys}");
        }
    }
}
