//! Lists, a page at a time.

use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Result,
    tx::{Params, Row, Tx},
};
use crate::domain::problem::Problem;

const DEFAULT_ITEMS: usize = 100;
const MOST_ITEMS: usize = 1000;
/// A page ends early once it holds this much text, so large outputs cannot add up.
const MOST_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Paging {
    /// 100 unless given, and 1,000 at most.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

pub struct Item<T> {
    pub item: T,
    pub cursor: String,
    pub bytes: usize,
}

impl<T> Item<T> {
    /// Of a list that runs by `seq`.
    pub(super) fn by_seq(row: &Row, bytes: usize, item: T) -> Result<Self> {
        Ok(Self { cursor: row.get::<i64>("seq")?.to_string(), bytes, item })
    }
}

impl Paging {
    /// For a list that runs from the newest `seq` to the oldest.
    pub(super) fn before_seq(&self) -> Result<i64> {
        Ok(self.number()?.unwrap_or(i64::MAX))
    }

    pub(super) fn number(&self) -> Result<Option<i64>> {
        let bad = |_| Problem::invalid("that cursor is not from this list").hint("Pass the `next` of the page before.");
        Ok(self.cursor.as_deref().map(str::parse).transpose().map_err(bad)?)
    }

    /// The `LIMIT` to ask for: one more than is shown tells whether there is a next page.
    pub(super) fn rows(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ITEMS).clamp(1, MOST_ITEMS) + 1
    }

    pub(super) fn fill<T>(
        &self,
        tx: &Tx,
        sql: &str,
        params: Params,
        read: impl Fn(&Row) -> Result<Item<T>>,
    ) -> Result<Page<T>> {
        let mut page = Page { items: Vec::new(), next: None };
        let (mut last, mut bytes) = (None, 0);
        tx.scan(sql, params, |row| {
            if page.items.len() + 1 == self.rows() || bytes > MOST_BYTES {
                page.next = last.take();
                return Ok(ControlFlow::Break(()));
            }
            let item = read(row)?;
            page.items.push(item.item);
            (last, bytes) = (Some(item.cursor), bytes + item.bytes);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(page)
    }
}
