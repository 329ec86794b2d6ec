//! Reading goals.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, Paging, Result, Store, attempts, evidence, goal_runs, goals, page::Item, tx::Tx};
use crate::domain::{
    goal::{Execution, Goal, GoalAttempt, GoalEvent, GoalStatus, Pursuit, ReplaySafety, evidence::Evidence},
    id::GoalId,
    session::SessionKey,
};

const ATTEMPTS_SHOWN: usize = 50;
const MOST_STUCK: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct GoalFilter {
    pub status: Option<GoalStatus>,
    pub session: Option<SessionKey>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoalView {
    #[serde(flatten)]
    pub goal: Goal,
    pub execution: Execution,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GoalDetail {
    #[serde(flatten)]
    pub view: GoalView,
    /// The agent's latest.
    pub answer: String,
    pub evidence: Vec<Evidence>,
}

impl GoalView {
    /// The command that would let the goal go on, where a person holds it up.
    pub fn cure(&self) -> Option<String> {
        match self.goal.status {
            GoalStatus::Exhausted => Some(self.goal.how_to_extend()),
            _ => self.execution.cure(&self.goal.id),
        }
    }
}

impl Store {
    pub async fn pursuit(&self, id: GoalId) -> Result<Pursuit> {
        self.read(move |tx: &Tx| Ok(goals::load(tx, &id)?.0)).await
    }

    pub async fn open_goal(&self, session: SessionKey) -> Result<Option<Goal>> {
        self.read(move |tx: &Tx| open_in(tx, &session)).await
    }

    pub async fn goal(&self, id: GoalId) -> Result<GoalDetail> {
        self.read(move |tx: &Tx| {
            let (pursuit, _) = goals::load(tx, &id)?;
            let (answer, evidence) = (pursuit.course.answer.clone(), evidence::telling(tx, &pursuit.goal)?);
            Ok(GoalDetail { view: view(tx, pursuit)?, answer, evidence })
        })
        .await
    }

    /// Newest first.
    pub async fn goals(&self, filter: GoalFilter, paging: Paging) -> Result<Page<GoalView>> {
        self.read(move |tx: &Tx| list(tx, &filter, &paging)).await
    }

    /// Newest first.
    pub async fn goal_events(&self, id: GoalId, paging: Paging) -> Result<Page<GoalEvent>> {
        self.read(move |tx: &Tx| {
            goals::load(tx, &id)?;
            let events = "SELECT * FROM goal_events WHERE goal = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
            paging.fill(tx, events, &[&paging.before_seq()?, &paging.rows(), &id], |row| {
                let item = GoalEvent {
                    seq: row.get("seq")?,
                    kind: row.get("kind")?,
                    at: row.get("at")?,
                    text: row.get("text")?,
                };
                Ok(Item { cursor: item.seq.to_string(), bytes: item.text.len(), item })
            })
        })
        .await
    }

    /// The latest, newest first.
    pub async fn goal_attempts(&self, id: GoalId) -> Result<Vec<GoalAttempt>> {
        self.read(move |tx: &Tx| {
            goals::load(tx, &id)?;
            tx.all(
                "SELECT attempts.*, part, EXISTS (SELECT 1 FROM steps WHERE steps.run = attempts.run AND steps.attempt = attempts.number
                                                     AND effect = 'external' AND steps.ended_at IS NULL) AS is_uncertain
                 FROM goal_runs JOIN attempts ON run = id WHERE goal = $1 ORDER BY seq DESC, number DESC LIMIT $2",
                &[&id, &ATTEMPTS_SHOWN],
                |row| {
                    let replay_safety = if row.get("is_uncertain")? { ReplaySafety::Uncertain } else { ReplaySafety::Safe };
                    Ok(GoalAttempt { run: row.get("run")?, part: row.get("part")?, attempt: attempts::read(row)?, replay_safety })
                },
            )
        })
        .await
    }
}

/// One that cannot be read is left out here and below. The owner is told of it when it is next to be changed.
pub(super) fn open_in(tx: &Tx, session: &SessionKey) -> Result<Option<Goal>> {
    let open = "SELECT goal FROM goals WHERE session = $1 AND status IN ('active', 'paused')";
    Ok(tx.first(open, &[session], |row| Ok(row.json("goal").ok()))?.flatten())
}

pub(super) fn list(tx: &Tx, GoalFilter { status, session }: &GoalFilter, paging: &Paging) -> Result<Page<GoalView>> {
    let sql = match (status, session) {
        (_, Some(_)) => {
            "SELECT * FROM goals WHERE session = $4 AND status = coalesce($3, status) AND seq < $1 ORDER BY seq DESC LIMIT $2"
        }
        (Some(_), _) => "SELECT * FROM goals WHERE status = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
        _ => "SELECT * FROM goals WHERE seq < $1 ORDER BY seq DESC LIMIT $2",
    };
    let Page { items, next } =
        paging.fill(tx, sql, &[&paging.before_seq()?, &paging.rows(), status, session], |row| {
            let item = goals::read(tx, row).ok().map(|pursuit| view(tx, pursuit)).transpose()?;
            Item::by_seq(row, row.get::<String>("goal")?.len(), item)
        })?;
    Ok(Page { items: items.into_iter().flatten().collect(), next })
}

pub(super) fn stuck(tx: &Tx) -> Result<Vec<GoalView>> {
    // A person who has set the next goal in a session has done with the one that was exhausted there.
    let unfinished = "SELECT * FROM goals WHERE status IN ('active', 'paused', 'exhausted') AND NOT EXISTS
                          (SELECT 1 FROM goals AS next WHERE goals.status = 'exhausted' AND next.session = goals.session
                                                         AND next.seq > goals.seq)
                      ORDER BY seq";
    let stuck = tx.all(unfinished, &[], |row| Ok(goals::read(tx, row).ok().filter(Pursuit::needs_a_person)))?;
    stuck.into_iter().flatten().take(MOST_STUCK).map(|pursuit| view(tx, pursuit)).collect()
}

pub(super) fn view(tx: &Tx, pursuit: Pursuit) -> Result<GoalView> {
    Ok(GoalView { execution: pursuit.execution(&goal_runs::facts(tx, &pursuit)?), goal: pursuit.goal })
}
