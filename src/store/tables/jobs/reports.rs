//! Stores what a job has last told its reader: its report, and the tools that failed. Both outlive the job's runs.

use crate::{
    domain::{
        message::failed_tool::{FailedTool, ReportedFailures},
        run::turn::last_report::LastReport,
    },
    store::{
        Result,
        db::{tx::Tx, value::Json},
    },
};

/// Returns the job's last report, unless one of its messages may never have arrived. An unreadable report counts as
/// none, which at worst causes a repeat.
pub fn last_report(tx: &Tx, job: &str) -> Result<Option<LastReport>> {
    let stored = "SELECT last_report FROM jobs WHERE name = $1 AND last_report IS NOT NULL";
    let report = tx.first(stored, &[&job], |row| Ok(row.json::<LastReport>("last_report").ok()))?;
    let Some(report) = report.flatten() else { return Ok(None) };
    let undelivered =
        "SELECT 1 FROM messages WHERE run = $1 AND NOT notice AND status || '' IN ('failed', 'unknown', 'dismissed')";
    Ok(tx.scalar::<i64>(undelivered, &[&report.run])?.is_none().then_some(report))
}

pub fn record_report(tx: &Tx, job: &str, report: &LastReport) -> Result<()> {
    tx.execute("UPDATE jobs SET last_report = $2 WHERE name = $1", &[&job, &Json(report)]).map(drop)
}

pub fn drop_if_undelivered(tx: &Tx, job: &str) -> Result<()> {
    if last_report(tx, job)?.is_none() {
        tx.execute("UPDATE jobs SET last_report = NULL WHERE name = $1 AND last_report IS NOT NULL", &[&job])?;
    }
    Ok(())
}

pub fn reported_failures(tx: &Tx, job: &str) -> Result<ReportedFailures> {
    let stored = "SELECT reported_failures FROM jobs WHERE name = $1 AND reported_failures IS NOT NULL";
    Ok(tx.first(stored, &[&job], |row| Ok(row.json("reported_failures").ok()))?.flatten().unwrap_or_default())
}

pub fn record_failures(tx: &Tx, job: &str, failed: &[FailedTool]) -> Result<()> {
    let mut reported = reported_failures(tx, job)?;
    reported.record(failed, tx.now);
    tx.execute("UPDATE jobs SET reported_failures = $2 WHERE name = $1", &[&job, &Json(&reported)]).map(drop)
}
