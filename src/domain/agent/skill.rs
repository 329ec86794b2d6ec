//! Says where skills lie, reads the front matter of a `SKILL.md`, and decides which skills the system prompt lists.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use crate::domain::base::text::start_of;

pub const SKILL_FILE: &str = "SKILL.md";
/// The workspace's folders that hold skills, in order of precedence.
pub const SKILL_FOLDERS: [&str; 2] = ["skills", ".agents/skills"];
/// How far below one of those folders a skill may lie, as in OpenClaw.
pub const MAX_DEPTH: usize = 6;
/// Limits the list, which every request pays for.
const MAX_SKILLS: usize = 100;
/// The limit on a skill's line in the prompt. It is the Agent Skills format's limit on a description.
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// A skill, or a place where the owner may expect one.
#[derive(Debug)]
pub struct SkillEntry {
    /// The path from the workspace.
    pub folder: String,
    pub name: String,
    pub listing: Listing,
}

#[derive(Debug, PartialEq)]
pub enum Listing {
    /// The system prompt has this line for the skill.
    Shown(String),
    /// The skill is left out on purpose, for this reason.
    Unwanted(String),
    Faulty(String),
}

impl SkillEntry {
    /// Reads the start of the `SKILL.md` in `folder`, whose name is the skill's if the front matter has none.
    pub fn parse(folder: &str, text: &str) -> Self {
        let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().peekable();
        let has_front_matter = lines.next_if(|line| line.trim() == "---").is_some();
        let front: Vec<_> = lines.take_while(|line| has_front_matter && line.trim() != "---").collect();
        let field = |key| front_matter_field(&front, key);
        let mut words = text.lines().map(|line| line.trim_matches(['\u{feff}', '#', ' ', '-', '\r']));
        let first_words = words.find(|line| !line.is_empty()).filter(|_| !has_front_matter);
        let description = field("description").or(first_words.map(str::to_owned)).unwrap_or_default();
        let name = field("name").unwrap_or_else(|| folder.rsplit('/').next().unwrap_or(folder).to_owned());
        let metadata: Value = field("metadata").and_then(|text| json5::from_str(&text).ok()).unwrap_or_default();
        let systems = metadata["openclaw"]["os"].as_array().filter(|systems| !systems.is_empty());
        let listing = if text.contains('\0') {
            Listing::Faulty(format!("its {SKILL_FILE} is not text; save it as UTF-8"))
        } else if field("disable-model-invocation").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            Listing::Unwanted("it sets `disable-model-invocation`".to_owned())
        } else if systems.is_some_and(|systems| !systems.contains(&"linux".into())) {
            Listing::Unwanted("its `os` does not list linux".to_owned())
        } else {
            Listing::Shown(start_of(&format!("- {name} ({folder}/{SKILL_FILE}): {description}"), MAX_DESCRIPTION_CHARS))
        };
        Self { folder: folder.to_owned(), name, listing }
    }

    pub fn faulty(folder: &str, reason: impl ToString) -> Self {
        Self { folder: folder.to_owned(), name: String::new(), listing: Listing::Faulty(reason.to_string()) }
    }
}

/// Returns the folder of skills that `path`, within the workspace, lies in or is.
pub fn folder_of_skills(path: &Path) -> Option<&'static str> {
    SKILL_FOLDERS.into_iter().find(|folder| path.starts_with(folder))
}

/// Returns whether the search for skills passes over a folder with this name.
pub fn is_skipped(name: &str) -> bool {
    name.starts_with('.') || name == "node_modules"
}

/// Returns whether `path` is the file of a skill that the search finds. For a nested skill, only the system prompt's
/// `list` can tell that.
pub fn is_skill_file(path: &str, list: &str) -> bool {
    let Some(folder) = path.strip_suffix(SKILL_FILE).and_then(|path| path.strip_suffix('/')) else { return false };
    folder.strip_prefix("skills/").is_some_and(|name| !name.is_empty() && !is_skipped(name) && !name.contains('/'))
        || list.contains(&format!(" ({path}): "))
}

/// Leaves out each skill whose name an earlier one has, and those beyond the limit.
pub fn select(found: impl Iterator<Item = SkillEntry>) -> Vec<SkillEntry> {
    let (mut skills, mut folders) = (Vec::from_iter(found), BTreeMap::new());
    for skill in skills.iter_mut().filter(|skill| matches!(skill.listing, Listing::Shown(_))) {
        if let Some(first) = folders.get(&skill.name) {
            skill.listing = Listing::Faulty(format!("{first} has the same name, {:?}", skill.name));
        } else if folders.len() == MAX_SKILLS {
            skill.listing = Listing::Faulty(format!("the prompt lists at most {MAX_SKILLS} skills"));
        } else {
            folders.insert(skill.name.clone(), skill.folder.clone());
        }
    }
    skills
}

/// Leaves out the skills whose lines do not fit in `room` bytes.
pub fn fit(skills: &mut [SkillEntry], mut room: usize) {
    for skill in skills {
        let Listing::Shown(line) = &skill.listing else { continue };
        match room.checked_sub(line.len() + 1) {
            Some(left) => room = left,
            None => skill.listing = Listing::Faulty("the model's `context_tokens` leave no room for it".to_owned()),
        }
    }
}

/// Returns the system prompt's lines for the skills that are shown.
pub fn prompt_list(skills: &[SkillEntry]) -> String {
    let line =
        |skill: &SkillEntry| if let Listing::Shown(line) = &skill.listing { Some(format!("{line}\n")) } else { None };
    skills.iter().filter_map(line).collect()
}

/// Returns the value of `key` in the front matter. This does not use a YAML parser, which would reject the many
/// descriptions that contain a colon.
fn front_matter_field(front: &[&str], key: &str) -> Option<String> {
    let start = front.iter().position(|line| line.split_once(':').is_some_and(|(name, _)| name == key))?;
    let first = front[start].split_once(':')?.1.trim();
    let first = Some(first).filter(|first| !matches!(first.trim_end_matches(['-', '+']), ">" | "|"));
    let continues = |line: &&&str| line.is_empty() || line.starts_with(char::is_whitespace) || line.starts_with('}');
    let rest = front[start + 1..].iter().take_while(continues);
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
            let list = prompt_list(&[SkillEntry::parse("skills/work/pdf", text)]);
            assert_eq!(list, "- pdf (skills/work/pdf/SKILL.md): Use for: forms and scans\n", "{text:?}");
        }
    }

    #[test]
    fn front_matter_can_keep_a_skill_out_of_the_list() {
        for (front, is_shown) in [
            ("disable-model-invocation: true", false),
            ("disable-model-invocation: false", true),
            ("metadata:\n  {\n    \"openclaw\": { \"os\": [\"darwin\"], },\n  }", false),
            ("metadata: {openclaw: {os: ['darwin', 'linux']}}", true),
            ("metadata:\n  author: me", true),
        ] {
            let skill = SkillEntry::parse("skills/a", &format!("---\n{front}\n---"));
            assert_eq!(matches!(skill.listing, Listing::Shown(_)), is_shown, "{front}");
        }
    }

    #[test]
    fn the_list_has_each_name_once_and_only_whole_lines() {
        let found =
            (0..150).map(|number| SkillEntry::parse(&format!("skills/{}/s{}", number % 2, number.max(1)), "Do."));
        let mut skills = select(found);
        assert_eq!(skills[1].listing, Listing::Faulty("skills/0/s1 has the same name, \"s1\"".to_owned()));
        assert_eq!(prompt_list(&skills).lines().count(), MAX_SKILLS);
        fit(&mut skills, 80);
        assert_eq!(prompt_list(&skills), "- s1 (skills/0/s1/SKILL.md): Do.\n- s2 (skills/0/s2/SKILL.md): Do.\n");
    }
}
