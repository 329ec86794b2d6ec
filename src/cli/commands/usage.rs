//! The `tend usage` command.

use crate::{
    api::wire::{Period, Usage},
    cli::{
        Context, Done,
        ui::screen::{cell, or_dash},
    },
    domain::budget::limits::Standing,
};

pub async fn show(context: &Context, period: Period) -> Done {
    let (client, by) = (context.client()?, period.by.word().to_uppercase());
    let header = [&by, "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"];
    let query = [("by", Some(period.by.to_string())), ("days", Some(period.days.to_string()))];
    context.screen.list(
        &client.list(&["usage"], &query, usize::MAX).await?.0,
        "No model was called.",
        header,
        |row: &Usage| {
            [cell(&row.name), cell(row.calls), cell(row.input), cell(row.cached), cell(row.output), or_dash(row.cost)]
        },
    )?;
    for budget_usage in client.list::<Standing>(&["budgets"], &[], usize::MAX).await?.0 {
        let chat = if budget_usage.budget.chat { "" } else { ", without chat" };
        context.screen.note(format!("Today {}{chat}.", budget_usage.describe()));
    }
    Ok(())
}
