//! Keeps the sign-ins to MCP servers. They are in the database so that all gateways share one rotating refresh token.

use crate::{
    calendar::Timestamp,
    domain::{agent::sign_in::SignIn, message::notice::FaultKey},
    store::{
        Result, Store,
        db::{tx::Tx, value::Json},
        tables::faults,
    },
};

impl Store {
    pub async fn sign_in(&self, server: &str) -> Result<Option<SignIn>> {
        let server = server.to_owned();
        self.read(move |tx: &Tx| find(tx, &server)).await
    }

    /// Replaces or deletes a server's sign-in, and forgets that one was needed. Returns whether there was one before.
    pub async fn replace_sign_in(&self, server: &str, sign_in: Option<SignIn>) -> Result<bool> {
        let server = server.to_owned();
        self.write("sign_in", move |tx: &Tx| {
            faults::delete(tx, &FaultKey::SignIn(server.clone()))?;
            let existed = tx.execute("DELETE FROM sign_ins WHERE server = $1", &[&server])?;
            if let Some(sign_in) = &sign_in {
                tx.fenced("INSERT INTO sign_ins (server, sign_in) VALUES ($1, $2)", &[&server, &Json(sign_in)])?;
            }
            Ok(existed)
        })
        .await
    }

    /// Lets `change` edit a server's sign-in, if there is one, and returns what `change` returns. This waits for a
    /// store that is unavailable, because a refresh token that is not stored is lost.
    pub async fn change_sign_in<T: Send + 'static>(
        &self,
        server: &str,
        change: impl Fn(&mut SignIn, Timestamp) -> T + Clone + Send + Sync + 'static,
    ) -> Result<Option<T>> {
        let server = server.to_owned();
        self.write_with_retry("change_sign_in", move |tx: &Tx| {
            let Some(mut sign_in) = find(tx, &server)? else { return Ok(None) };
            let outcome = change(&mut sign_in, tx.now);
            tx.fenced("UPDATE sign_ins SET sign_in = $2 WHERE server = $1", &[&server, &Json(&sign_in)])?;
            Ok(Some(outcome))
        })
        .await
    }
}

fn find(tx: &Tx, server: &str) -> Result<Option<SignIn>> {
    tx.first("SELECT sign_in FROM sign_ins WHERE server = $1", &[&server], |row| row.json("sign_in"))
}
