//! Maps OpenClaw's levels of thinking to Tend's, of which there are fewer.

use crate::domain::run::turn::request::Reasoning;

/// Returns the nearest equivalent of `level`, which must be in lower case. Adds a note if the match is not exact.
pub fn read(level: Option<String>, notes: &mut Vec<String>) -> Option<Reasoning> {
    let level = level?;
    let nearest = match level.as_str() {
        "off" | "none" => return Some(Reasoning::Off),
        "low" | "on" => return Some(Reasoning::Low),
        "medium" | "med" | "mid" => return Some(Reasoning::Medium),
        "high" | "highest" => return Some(Reasoning::High),
        "minimal" | "min" => Some(Reasoning::Low),
        "xhigh" | "extrahigh" | "max" | "ultra" => Some(Reasoning::High),
        _ => None,
    };
    notes.push(match nearest {
        Some(nearest) => format!("its level of thinking was {level}, and its `reasoning` is {nearest}"),
        None => format!("dropped: the level of thinking {level:?}, so its model's own `reasoning` counts"),
    });
    nearest
}
