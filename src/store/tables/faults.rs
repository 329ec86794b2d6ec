//! Reads and deletes the stored faults. `tables::outbox` writes them, to combine the repeated notices of one fault.

use crate::{
    domain::message::notice::{FaultKey, FaultState},
    store::{Result, db::tx::Tx},
};

/// Returns the state of the fault that is stored under `key`, or `None` if it is missing or unreadable.
pub fn find_readable(tx: &Tx, key: &str) -> Result<Option<FaultState>> {
    let stored = tx.first("SELECT fault FROM faults WHERE cause = $1", &[&key], |row| Ok(row.json("fault").ok()))?;
    Ok(stored.flatten())
}

/// Returns whether the fault is in a silence period, during which its notices are held back.
pub fn is_silenced(tx: &Tx, key: &FaultKey) -> Result<bool> {
    Ok(find_readable(tx, &key.to_string())?.is_some_and(|fault| tx.now < fault.silent_until))
}

pub fn is_failing(tx: &Tx, key: &FaultKey) -> Result<bool> {
    Ok(tx.scalar("SELECT failing FROM faults WHERE cause = $1", &[&key.to_string()])? == Some(true))
}

/// Deletes a fault's state, including any held notice, without reporting a recovery.
pub fn delete(tx: &Tx, key: &FaultKey) -> Result<()> {
    tx.execute("DELETE FROM faults WHERE cause = $1", &[&key.to_string()]).map(drop)
}

/// Deletes the failing faults of one kind whose names are not in `kept`. Nothing else would clear the fault of a model,
/// server or agent that has been removed from the config.
pub fn delete_all_except<'a>(
    tx: &Tx,
    kind: fn(String) -> FaultKey,
    kept: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let kept: Vec<_> = kept.collect();
    let gone = failing_names(tx, kind)?.into_iter().filter(|name| !kept.contains(&name));
    gone.map(kind).try_for_each(|key| delete(tx, &key))
}

/// Returns the names in the failing faults of one kind. For example, `FaultKey::Model` yields the failing models.
pub fn failing_names(tx: &Tx, kind: fn(String) -> FaultKey) -> Result<Vec<String>> {
    let names = "SELECT substr(cause, length($1) + 1) FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.column(names, &[&key_prefix(kind)])
}

/// Returns the name and the stored detail of each failing fault of one kind.
pub fn failing_details(tx: &Tx, kind: fn(String) -> FaultKey) -> Result<Vec<(String, String)>> {
    let faults =
        "SELECT substr(cause, length($1) + 1) AS name, fault FROM faults WHERE failing AND cause LIKE $1 || '%'";
    tx.all(faults, &[&key_prefix(kind)], |row| {
        Ok((row.get("name")?, row.json("fault").ok().and_then(|fault: FaultState| fault.detail).unwrap_or_default()))
    })
}

/// Returns the prefix that the stored keys of all faults of one kind share.
pub fn key_prefix(kind: fn(String) -> FaultKey) -> String {
    kind(String::new()).to_string()
}
