//! States which gateway a run is pinned to. The store decides this within the statement that inserts the run, so that
//! admission needs no further query. A test of the store checks that the two agree.

/// The facts from which a new run's pin is chosen.
#[derive(Clone, Copy, Debug)]
pub struct PinSources<'a> {
    /// Whether the run belongs to a job that is stored.
    pub has_job: bool,
    pub job: Option<&'a str>,
    pub plan: Option<&'a str>,
    /// The effective pin of the turn that started the run.
    pub parent: Option<&'a str>,
    pub goal: Option<&'a str>,
}

/// Returns the pin that is stored with a new run. A job alone decides for its runs, even if it has no pin.
pub fn for_new_run(sources: PinSources<'_>) -> Option<&str> {
    if sources.has_job { sources.job } else { sources.plan.or(sources.parent).or(sources.goal) }
}

/// Returns the only gateway that may execute a run. The pin of the agent whose workspace the run uses overrides the
/// stored one, because the workspace is on that gateway's host.
pub fn effective<'a>(agent_pin: Option<&'a str>, stored_pin: Option<&'a str>) -> Option<&'a str> {
    agent_pin.or(stored_pin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_follows_its_job_or_else_the_first_pin_of_its_plan_its_parent_and_its_goal() {
        let all = PinSources {
            has_job: true,
            job: Some("job"),
            plan: Some("plan"),
            parent: Some("parent"),
            goal: Some("goal"),
        };
        let without_job = PinSources { has_job: false, job: None, ..all };
        for (sources, expected) in [
            (all, Some("job")),
            (PinSources { job: None, ..all }, None),
            (without_job, Some("plan")),
            (PinSources { plan: None, ..without_job }, Some("parent")),
            (PinSources { plan: None, parent: None, ..without_job }, Some("goal")),
            (PinSources { plan: None, parent: None, goal: None, ..without_job }, None),
        ] {
            assert_eq!(for_new_run(sources), expected, "{sources:?}");
        }
    }
}
