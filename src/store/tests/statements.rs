//! Finds the SQL statements in the store's source, and checks that the database under test accepts each of them.

use std::{fs, path::Path};

use regex::Regex;
use tokio_postgres::{Client, types::Type};

use super::open;
use crate::store::db::{postgres::Server, sqlite::file};

/// Many statements run only on a rare path, so no other test would show that one database refuses them.
#[tokio::test]
async fn every_statement_can_be_prepared() {
    let (database, _store) = open().await;
    let mut refused = Vec::new();
    if let Some(address) = &database.database {
        let (client, connection) = Server::new(address).unwrap().connect().await.unwrap();
        tokio::spawn(connection);
        client.batch_execute("SET search_path = tend").await.unwrap();
        for (file, sql) in statements() {
            refused
                .extend(prepare_on_postgres(&client, &sql).await.err().map(|error| format!("{file}: {error}: {sql}")));
        }
    } else {
        let sqlite = file::connect(&database.paths().database()).unwrap();
        for (file, sql) in statements() {
            let error = sqlite.prepare(sql.trim_end_matches("FOR UPDATE SKIP LOCKED")).err();
            refused.extend(error.map(|error| format!("{file}: {error}: {sql}")));
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

/// The store states each parameter's type from its Rust value, which the source text does not show. So where PostgreSQL
/// cannot infer the types, this tries the possible ones, starting with the fewest that have to be stated.
async fn prepare_on_postgres(client: &Client, sql: &str) -> Result<(), String> {
    const MAX_STATED: usize = 3;
    let count = (1..100).rfind(|number| sql.contains(&format!("${number}"))).unwrap_or(0);
    let mut guesses = vec![(vec![Type::UNKNOWN; count], 0)];
    let mut first_error = None;
    for _ in 0..=MAX_STATED {
        let mut next_guesses = Vec::new();
        for (types, first_free) in guesses {
            let Err(error) = client.prepare_typed(sql, &types).await else { return Ok(()) };
            first_error.get_or_insert(error.as_db_error().map(ToString::to_string).unwrap_or_default());
            for index in first_free..count {
                for kind in [Type::INT8, Type::TEXT] {
                    let mut types = types.clone();
                    types[index] = kind;
                    next_guesses.push((types, index + 1));
                }
            }
        }
        guesses = next_guesses;
    }
    Err(first_error.unwrap_or_default())
}

/// Returns each SQL literal that both databases run, with the path of its file under `src/store`. That leaves out the
/// drivers' own statements, and those that are built at run time to copy whole tables.
pub fn statements() -> Vec<(String, String)> {
    let literal = Regex::new(r#""((?:SELECT|INSERT|UPDATE|DELETE|WITH) [^"]*)""#).unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store");
    let mut paths = ["tables", "cascade", "commands", "queries"].map(|layer| root.join(layer)).to_vec();
    let mut statements = Vec::new();
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        let file = path.strip_prefix(&root).unwrap().display().to_string();
        let code = fs::read_to_string(&path).unwrap_or_default();
        let found = literal.captures_iter(&code).map(|found| found[1].split_whitespace().collect::<Vec<_>>().join(" "));
        statements.extend(found.filter(|sql| !sql.contains(['{', ';'])).map(|sql| (file.clone(), sql)));
    }
    assert!(statements.len() > 400, "only {} statements were found", statements.len());
    statements
}
