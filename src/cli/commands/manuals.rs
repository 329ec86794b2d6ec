//! `tend completions` and `tend man`, whose output is generated from the definitions of the commands.

use std::{fs, path::Path};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{Cli, CliResult, Context, cannot_write};

pub fn completions(context: &Context, shell: Shell) -> CliResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tend", &mut script);
    context.screen.show(&serde_json::json!({"script": String::from_utf8_lossy(&script)}), |_| {
        String::from_utf8_lossy(&script).into()
    })
}

pub fn man_pages(context: &Context, folder: &Path) -> CliResult {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .map_err(cannot_write(folder))?;
    context
        .screen
        .show(&serde_json::json!({"folder": folder}), |_| format!("Wrote the man pages to {}.", folder.display()))
}
