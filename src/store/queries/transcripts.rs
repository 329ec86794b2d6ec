//! Reads a session's past turns, for a model's request or for a summary.

use std::ops::ControlFlow;

use crate::{
    domain::{
        base::session_key::SessionKey,
        run::turn::{
            conversation,
            files::{self, TURNS_WITH_FILES},
            window::{self, SessionHistory},
        },
    },
    store::{Result, Store, db::tx::Tx, tables::transcripts},
};

impl Store {
    /// Returns the session's summary and the turns that it does not cover, newest first from `last_turn`. The last turn
    /// returned is the first that takes the total above `max_bytes`.
    pub async fn session_history(
        &self,
        session: SessionKey,
        last_turn: i64,
        max_bytes: usize,
    ) -> Result<SessionHistory> {
        self.read(move |tx: &Tx| {
            let (summary, until) = transcripts::summary(tx, &session)?;
            let (mut turns, mut used) = (Vec::new(), 0);
            tx.scan(
                "SELECT * FROM turns WHERE session = $1 AND seq > $2 AND seq <= $3 ORDER BY seq DESC",
                &[&session, &until, &last_turn],
                |row| {
                    let mut turn = transcripts::read(row)?;
                    if turns.len() >= TURNS_WITH_FILES {
                        files::drop_files(&mut turn.exchange.entries);
                    }
                    used += conversation::estimated_bytes(&turn.exchange.entries);
                    turns.push(turn);
                    Ok(if used > max_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
                },
            )?;
            Ok(SessionHistory { summary, turns })
        })
        .await
    }

    /// Returns the oldest turns that the summary does not cover, up to turn `last`, as a text of at most `max_bytes`.
    /// Also returns the number of the last turn in the text. A turn that `model` has refused is only mentioned.
    pub async fn unsummarised_text(
        &self,
        session: SessionKey,
        model: String,
        last: i64,
        max_bytes: usize,
    ) -> Result<(String, i64)> {
        self.read(move |tx: &Tx| {
            let (_, mut until) = transcripts::summary(tx, &session)?;
            let mut text = String::new();
            let oldest_first = "SELECT * FROM turns WHERE session = $1 AND seq > $2 AND seq <= $3 ORDER BY seq";
            tx.scan(oldest_first, &[&session, &until.clone(), &last], |row| {
                let turn = transcripts::read(row)?;
                let more = window::as_text(&turn.exchange.shown_to(&model).unwrap_or(turn.exchange).entries) + "\n";
                if !text.is_empty() && text.len() + more.len() > max_bytes {
                    return Ok(ControlFlow::Break(()));
                }
                text += &more[..more.floor_char_boundary(max_bytes)];
                until = turn.number;
                Ok(ControlFlow::Continue(()))
            })?;
            Ok((text, until))
        })
        .await
    }
}
