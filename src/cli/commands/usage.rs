//! The `tend usage` command.

use crate::{
    api::wire::{Usage, UsageQuery},
    cli::{
        CliResult, Context,
        ui::screen::{cell, or_dash},
    },
    domain::budget::limits::BudgetUsage,
};

pub async fn show(context: &Context, period: UsageQuery) -> CliResult {
    let (client, by) = (context.client()?, period.by.as_str().to_uppercase());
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
    for budget_usage in client.list::<BudgetUsage>(&["budgets"], &[], usize::MAX).await?.0 {
        let chat = if budget_usage.budget.chat { "" } else { ", without chat" };
        context.screen.note(format!("Today {}{chat}.", budget_usage.describe()));
    }
    Ok(())
}
