//! Reads a skill's name and description from the front matter of its `SKILL.md`.

use crate::domain::base::text::start_of;

/// The limit on a skill's line in the prompt. It is the Agent Skills format's limit on a description.
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// Returns the skill's line for the system prompt. `folder` is used as the name if the front matter has none.
pub fn prompt_line(folder: &str, text: &str) -> String {
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().peekable();
    let has_front_matter = lines.next_if(|line| line.trim() == "---").is_some();
    let front: Vec<_> = lines.by_ref().take_while(|line| has_front_matter && line.trim() != "---").collect();
    let first_words =
        || text.lines().map(|line| line.trim_matches(['\u{feff}', '#', ' ', '-', '\r'])).find(|line| !line.is_empty());
    let description = front_matter_field(&front, "description")
        .or_else(|| first_words().filter(|_| !has_front_matter).map(str::to_owned));
    let name = front_matter_field(&front, "name").unwrap_or_else(|| folder.to_owned());
    start_of(
        &format!("- {name} (skills/{folder}/SKILL.md): {}", description.unwrap_or_default()),
        MAX_DESCRIPTION_CHARS,
    )
}

/// Returns the value of `key` in the front matter. This does not use a YAML parser, which would reject the many
/// descriptions that contain a colon.
fn front_matter_field(front: &[&str], key: &str) -> Option<String> {
    let start = front.iter().position(|line| line.split_once(':').is_some_and(|(name, _)| name == key))?;
    let first = front[start].split_once(':')?.1.trim();
    let first = Some(first).filter(|first| !matches!(first.trim_end_matches(['-', '+']), ">" | "|"));
    let rest = front[start + 1..].iter().take_while(|line| line.is_empty() || line.starts_with(char::is_whitespace));
    let text = first.iter().chain(rest).flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ");
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    Some(unquoted.unwrap_or(&text).to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skill_reads_the_same_however_it_was_written_or_saved() {
        for text in [
            "---\nname: pdf\ndescription: Use for: forms and scans\n---\n# Body\ndescription: no",
            "\u{feff}---\r\ndescription: \"Use for: forms and scans\"\r\nname: 'pdf'\r\n---\r\n",
            "---\nname: pdf\ndescription: >-\n  Use for: forms\n\tand scans\nlicense: MIT\n---",
            "\n# Use for: forms and scans\r\nBody",
        ] {
            assert_eq!(prompt_line("pdf", text), "- pdf (skills/pdf/SKILL.md): Use for: forms and scans", "{text:?}");
        }
    }
}
