//! Splits query results into pages, with a cursor that leads from each page to the next.

use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Result,
    db::tx::{Params, Row, Tx},
};
use crate::domain::base::problem::Problem;

/// How many items a page holds if the caller sets no limit.
const DEFAULT_ITEMS: usize = 100;
/// The highest limit that a caller may set, which bounds the work of one request.
const MAX_ITEMS: usize = 1000;
/// A page ends early once it holds more than this much text, so that large outputs cannot add up to a huge response.
const MAX_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Paging {
    /// The maximum number of items to return. The default is 100, and at most 1,000 are returned.
    pub limit: Option<usize>,
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// One item of a page, with the cursor that continues after it and the size that counts towards `MAX_BYTES`.
pub struct Item<T> {
    pub item: T,
    pub cursor: String,
    pub bytes: usize,
}

impl<T> Item<T> {
    /// Returns an item whose cursor is the row's `seq`, for a list that is ordered by that column.
    pub(super) fn by_seq(row: &Row, bytes: usize, item: T) -> Result<Self> {
        Ok(Self { cursor: row.get::<i64>("seq")?.to_string(), bytes, item })
    }
}

impl Paging {
    /// Returns the exclusive upper bound on `seq`, for a list that is ordered from newest to oldest.
    pub(super) fn before_seq(&self) -> Result<i64> {
        Ok(self.numeric_cursor()?.unwrap_or(i64::MAX))
    }

    /// Parses the cursor as a number. Returns `None` for the first page.
    pub(super) fn numeric_cursor(&self) -> Result<Option<i64>> {
        Ok(self.cursor.as_deref().map(str::parse).transpose().map_err(|_| Self::bad_cursor())?)
    }

    pub(super) fn bad_cursor() -> Problem {
        Problem::invalid("that cursor is not from this list").hint("Pass the `next` of the page before.")
    }

    /// Returns the `LIMIT` for the query. It is one more than the page size, so that the extra row shows whether there
    /// is a next page.
    pub(super) fn query_limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ITEMS).clamp(1, MAX_ITEMS) + 1
    }

    /// Runs the query and collects its rows into a page, until the page reaches its limit on items or bytes.
    pub(super) fn query_page<T>(
        &self,
        tx: &Tx,
        sql: &str,
        params: Params,
        read: impl Fn(&Row) -> Result<Item<T>>,
    ) -> Result<Page<T>> {
        let mut page = Page { items: Vec::new(), next: None };
        let (mut last, mut bytes) = (None, 0);
        tx.scan(sql, params, |row| {
            if page.items.len() + 1 == self.query_limit() || bytes > MAX_BYTES {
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
