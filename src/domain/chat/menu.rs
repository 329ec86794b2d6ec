//! The list of chat commands, from which `/help` and the services' menus are made.

/// One command, as a menu shows it.
#[derive(Clone, Copy, Debug)]
pub struct MenuEntry {
    /// The command without its slash.
    pub name: &'static str,
    /// What may follow the command, such as `JOB`. It is empty if nothing may.
    pub arguments: &'static str,
    pub description: &'static str,
    pub is_for_owner: bool,
}

const fn for_all(name: &'static str, arguments: &'static str, description: &'static str) -> MenuEntry {
    MenuEntry { name, arguments, description, is_for_owner: false }
}

const fn for_owner(name: &'static str, arguments: &'static str, description: &'static str) -> MenuEntry {
    MenuEntry { name, arguments, description, is_for_owner: true }
}

pub const MENU: [MenuEntry; 19] = [
    for_all("status", "", "How Tend is doing"),
    for_owner("jobs", "[WORD]", "List the jobs"),
    for_owner("why", "[JOB]", "Explain a job, or the id of a run, a goal or a message"),
    for_owner("logs", "JOB", "Show the end of what a job printed or answered"),
    for_owner("run", "JOB", "Run a job now"),
    for_owner("pause", "[JOB]", "Pause all jobs, or the one that you name"),
    for_owner("resume", "[JOB]", "Resume all jobs, or the one that you name"),
    for_owner("usage", "", "Show what the models have used"),
    for_owner("resolve", "[ID OUTCOME]", "Settle a lost run, or a message that may not have arrived"),
    for_owner("model", "[NAME]", "Show or choose this chat's model"),
    for_owner("think", "[LEVEL]", "Show or choose how much the model reasons"),
    for_all("goal", "[OBJECTIVE]", "Show the goal or set one. Also: pause, resume, extend, clear"),
    for_all("tasks", "", "List what is running"),
    for_all("stop", "", "End this chat's turn and its tasks"),
    for_all("allow", "[ID]", "Allow the call that waits for approval"),
    for_all("deny", "[ID]", "Deny that call"),
    for_all("answer", "[ID] TEXT", "Answer a job's question"),
    for_all("new", "", "Start this conversation afresh"),
    for_all("help", "", "List these commands"),
];

/// Returns the reply to `/help`. The owner's commands are listed only for the owner.
pub fn help(is_owner: bool) -> String {
    let line = |MenuEntry { name, arguments, description, .. }: &MenuEntry| {
        format!("- `{}`: {description}\n", format!("/{name} {arguments}").trim_end())
    };
    let lines: String = MENU.iter().filter(|entry| is_owner || !entry.is_for_owner).map(line).collect();
    format!(
        "Write to me, and the agent answers. These need no model:\n\n{lines}\n\
         Where the app keeps `/` for itself, start them with `!`."
    )
}
