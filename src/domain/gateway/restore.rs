//! Decides what becomes of the work in a restored backup. The gateway kept running after it made the backup, so any
//! work that was open or still to come may have been done.

use super::pause::Pause;
use crate::{
    calendar::Timestamp,
    domain::{
        base::text::pluralize,
        effect::Effect,
        job::{Job, alerts},
        message::notice::{Audience, Notice},
        run::end::{Reason, RunEnd},
    },
};

/// The error of a message that had not been sent when the backup was made.
pub const UNSENT_MESSAGE_ERROR: &str = "it may have been sent after the restored backup was made";
/// Explains why the owner gets the system events that no turn had taken.
pub const UNTAKEN_EVENTS_DETAIL: &str = "a backup was restored; it may have dealt with them before that";
/// Explains the skip of the slots between the backup and the restore.
pub const SKIPPED_SLOTS_DETAIL: &str = "a backup was restored, and it may have run after that was made";

/// Returns the end of every run that is open in the backup.
pub fn open_run_end() -> RunEnd {
    RunEnd::lost(Reason::UncertainEffect, "it was open when the restored backup was made, and may have run since")
}

/// Returns whether an effect of such an end is applied. Reports of single runs are not, as `notice` covers them all.
pub fn keeps_effect(effect: &Effect) -> bool {
    match effect {
        Effect::Notify(notice) => notice.run.is_none(),
        effect => !matches!(effect, Effect::ReportToParent { .. } | Effect::QueueEvent(_)),
    }
}

/// Retires and reports `job` if it is a one-shot that was still to run in the backup, and was due by `restored_at`.
pub fn retire_overdue_one_shot(job: &Job, restored_at: Timestamp) -> Vec<Effect> {
    let due_at = job.next_at.filter(|&at| job.definition.timing.is_once() && at <= restored_at);
    due_at.into_iter().flat_map(|due_at| alerts::one_shot_skipped_after_restore(&job.definition.name, due_at)).collect()
}

/// Returns the pause that holds back all unattended work until the owner has looked at the restored state.
pub fn pause(now: Timestamp) -> Pause {
    Pause { restored: true, ..Pause::new(false, None, now) }
}

/// Builds the one notice that tells the owner of the restore.
pub fn notice(uncertain_runs: usize, unknown_messages: usize) -> Notice {
    let text = format!(
        "A backup was restored, so Tend is paused. It has forgotten what it did after that backup: the slots since are \
         skipped, and it is unsure of {} and {}.\nSee `tend tasks audit`, and then type `tend resume`. In a chat, \
         `/resolve` and `/resume` do the same.",
        pluralize(uncertain_runs as i64, "run"),
        pluralize(unknown_messages as i64, "message"),
    );
    Notice::new(Audience::Owner, text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        base::id::RunId,
        job::{
            DisabledReason, JobSource,
            fixtures::{at, catalog, spec},
        },
    };

    #[test]
    fn a_restore_drops_the_reports_of_single_runs_and_keeps_the_changes_of_state() {
        let general = Notice::new(Audience::Owner, "Hello.");
        for (effect, is_kept) in [
            (Effect::Notify(Notice { run: Some(RunId::random()), ..general.clone() }), false),
            (Effect::ReportToParent { task: RunId::random(), text: "Lost.".into() }, false),
            (Effect::Notify(general), true),
            (Effect::CancelTasks { parent: RunId::random() }, true),
            (Effect::RetireOneShot { job: "tea".into(), due_at: at("09:00:00"), why: DisabledReason::Failed }, true),
        ] {
            assert_eq!(keeps_effect(&effect), is_kept, "{effect:?}");
        }
    }

    #[test]
    fn a_restore_retires_only_the_one_shots_that_fell_due_since_the_backup() {
        let catalog = catalog("");
        // The backup was made at 09:00 and is restored at 12:00.
        for (keys, is_retired) in [
            ("at = '1h'", true),
            ("at = '3h'", true),
            ("at = '4h'", false),
            ("at = '1h'; enabled = false", false),
            ("every = '1h'", false),
        ] {
            let definition = catalog.define("tea", JobSource::Cli, spec(&format!("{keys}; say = 'Tea.'")));
            let job = Job::define(definition, None, at("09:00:00"), catalog.find_zone).unwrap();
            let effects = retire_overdue_one_shot(&job, at("12:00:00"));
            assert!(
                matches!(
                    (is_retired, &effects[..]),
                    (true, [Effect::RetireOneShot { why: DisabledReason::Skipped, .. }, Effect::Notify(_)])
                        | (false, [])
                ),
                "{keys}: {effects:?}"
            );
        }
    }

    #[test]
    fn a_restore_pauses_all_work_until_the_owner_resumes_it() {
        let pause = pause(at("12:00:00"));
        assert!(pause.restored && pause.applies_to(false) && pause.until.is_none());
        assert!(notice(1, 2).text.contains("unsure of 1 run and 2 messages."));
    }
}
