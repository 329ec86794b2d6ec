//! `usage`.

use super::{
    Context, Done,
    screen::{cell, or_dash},
};
use crate::{
    api::wire::{Period, Usage},
    domain::budget::Standing,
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
    for standing in client.list::<Standing>(&["budgets"], &[], usize::MAX).await?.0 {
        let chat = if standing.budget.chat { "" } else { ", without chat" };
        context.screen.note(format!("Today {}{chat}.", standing.describe()));
    }
    Ok(())
}
