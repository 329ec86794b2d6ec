//! Recognises the maintenance jobs that OpenClaw creates for itself, which are useless in any other program.

use serde_json::Value;

const DECLARATIONS: [&str; 2] = ["memory-core:", "skill-collection-review:"];
/// Before OpenClaw had declaration keys, it recognised its own jobs by this tag in the description, by their text, and
/// by their names.
const TAG: &str = "[managed-by=memory-core";
const TEXT_PREFIX: &str = "__openclaw_";
const NAMES: [&str; 3] = ["Memory Dreaming Promotion", "Memory Light Dreaming", "Memory REM Dreaming"];
const NAME_PREFIX: &str = "skill-collection-review-";

pub fn reject_housekeeping(job: &Value) -> Result<(), String> {
    let text = |pointer| job.pointer(pointer).and_then(Value::as_str).unwrap_or_default().trim();
    let is_declared = DECLARATIONS.iter().any(|start| text("/declarationKey").starts_with(start));
    let has_its_text = ["/payload/text", "/payload/message"].iter().any(|field| text(field).starts_with(TEXT_PREFIX));
    if is_declared || has_its_text || text("/description").contains(TAG) {
        Err("it is OpenClaw's own housekeeping".to_owned())
    } else if NAMES.contains(&text("/name")) || text("/name").starts_with(NAME_PREFIX) {
        Err("it has the name of OpenClaw's own housekeeping; if it is yours, rename it and import again".to_owned())
    } else {
        Ok(())
    }
}
