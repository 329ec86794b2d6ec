//! Detects lines that were written for other cron implementations, which crontab(5) would misread or reject.

use super::{split_first_word, split_time_fields};

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Dillon's cron accepts these tags before a command, and they change when the command runs.
const DCRON_TAGS: [&str; 2] = ["AFTER=", "FREQ="];

/// Rejects a line that has more time fields than crontab(5) does. `rest` is the text after the usual fields. Extra
/// fields are ambiguous: supercronic reads a sixth as the year, Quartz and Spring put the seconds first, and Quartz
/// also numbers the weekdays from 1.
pub fn check_times(rest: &str) -> Result<(), String> {
    let field = split_first_word(rest).0;
    if !is_time_field(field) {
        return Ok(());
    }
    Err(format!(
        "{field:?} is one more time field than a crontab has, and dialects differ on what the fields then mean; \
         write minute, hour, day, month and weekday, or use `tend jobs add --cron`, which also takes seconds in front"
    ))
}

/// Rejects a command that carries options for cron itself, or that ends in a line continuation.
pub fn check_command(command: &str) -> Result<(), String> {
    let first = split_first_word(command).0;
    let mut assignments = command.split_whitespace().take_while(|word| word.contains('='));
    if first.starts_with('-') {
        Err(format!("{first} is an option of cronie or of BSD's cron, and no program; take it out"))
    } else if let Some(tag) = assignments.find(|word| DCRON_TAGS.iter().any(|tag| word.starts_with(tag))) {
        Err(format!("{tag} tells Dillon's cron when to run it; add the job with `after` or `every` instead"))
    } else if (command.len() - command.trim_end_matches('\\').len()) % 2 == 1 {
        Err("it ends in a backslash, but a crontab continues no line; put the whole command on one".to_owned())
    } else {
        Ok(())
    }
}

/// Rejects a line that looks like a variable assignment, but is an fcron option or also contains a job.
pub fn check_variable(name: &str, value: &str) -> Result<(), String> {
    let (fields, command) = split_time_fields(split_first_word(value).1);
    let has_times = fields.iter().all(|field| field.starts_with('@') || is_time_field(field));
    if name.starts_with(['!', '&', '%', '@']) {
        Err("it sets an option of fcron, which has no equivalent; take it out".to_owned())
    } else if ["CRON_TZ", "TZ"].contains(&name) && has_times && !command.is_empty() {
        Err("it has a zone and a job on one line; put CRON_TZ on a line of its own, above the job".to_owned())
    } else {
        Ok(())
    }
}

fn is_time_field(text: &str) -> bool {
    let is_value = |value: &str| {
        let value = value.strip_suffix(['L', 'W']).unwrap_or(value);
        let is_number = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
        is_number || ["*", "?"].contains(&value) || WEEKDAYS.contains(&value.to_lowercase().as_str())
    };
    text == "L" || text.split([',', '-', '/', '#']).all(is_value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_field_is_told_from_a_program() {
        for field in ["*", "?", "*/5", "2027", "2027-2030", "1,3", "MON-FRI", "sun", "6#3", "5L", "FRIL", "L"] {
            assert!(is_time_field(field), "{field}");
        }
        for program in ["", "7z", "w", "/usr/bin/2to3", "/1", "./5", "monit", "sun-report", "*.sh", "-n"] {
            assert!(!is_time_field(program), "{program}");
        }
    }
}
