//! Commits waiting transactions as a group. One that fails takes no other with it.

mod faults;

use std::sync::Arc;

pub use self::faults::Faults;
use super::{
    Result, StoreError, clock_steps,
    driver::{Access, Begun, Driver},
    term::Term,
    tx::{News, Tx},
};
use crate::{bus::Bus, domain::gateway::panic, probe};

pub trait Transaction: Send {
    fn event(&self) -> &'static str;
    /// That in which it was asked for.
    fn term(&self) -> &Term;
    fn run(&mut self, tx: &Tx) -> Result<()>;
    fn answer(self: Box<Self>, commit: Result<()>);
}

pub struct Committer {
    pub driver: Box<dyn Driver>,
    pub faults: Arc<Faults>,
    pub bus: Bus,
}

/// A savepoint copies each page that is changed, or costs two round trips. So a group gets them only on a second try,
/// once one of its transactions has failed.
#[derive(Clone, Copy, PartialEq)]
enum Savepoints {
    None,
    Each,
}

impl Committer {
    /// For any access but a write.
    pub fn run(&self, access: Access, transactions: Vec<Box<dyn Transaction>>) {
        for mut transaction in transactions {
            let begun = panic::catch(|| {
                let Begun { now, .. } = self.driver.begin(access)?;
                // It keeps its own outcome for its caller.
                drop(transaction.run(&Tx::new(&*self.driver, now, transaction.term().id.clone())));
                Ok(())
            });
            self.driver.roll_back();
            // Reads go on from a deleted file, so that `status` can say that it is deleted.
            self.faults.check_files().ok();
            self.faults.check_wal(&*self.driver);
            transaction.answer(begun.unwrap_or_else(|bug| Err(StoreError::Broken(bug.to_string()))));
        }
    }

    pub fn write(&self, mut group: Vec<Box<dyn Transaction>>) {
        // A transaction catches its own panic. This is for one around it, which may have come after the commit.
        let committed =
            panic::catch(|| self.faults.check_files().and_then(|()| self.commit(&mut group, Savepoints::None)));
        let committed = committed.unwrap_or_else(|bug| Err(StoreError::InDoubt(bug.to_string())));
        match &committed {
            Err(StoreError::Unavailable(fault)) => self.faults.note_write(Some(fault.clone())),
            Ok(true) => self.faults.note_write(None),
            _ => {}
        }
        self.driver.roll_back();
        self.faults.check_wal(&*self.driver);
        group.into_iter().for_each(|transaction| transaction.answer(committed.clone().map(drop)));
    }

    /// Returns whether anything was stored.
    fn commit(&self, group: &mut [Box<dyn Transaction>], savepoints: Savepoints) -> Result<bool> {
        let driver = &*self.driver;
        // A group has one time, so no step of the clock passes unnoticed between two of its writes.
        let Begun { now, live } = driver.begin(Access::Write)?;
        let around = Tx::at(driver, now);
        let seen = clock_steps::notice_step(&around)?;

        let (mut news, mut events) = (News::default(), Vec::new());
        let mark = |sql| if savepoints == Savepoints::Each { driver.execute(sql, &[]) } else { Ok(false) };
        for transaction in &mut *group {
            let Term { id, held_until, ended } = transaction.term();
            // This is the fence of a gateway that its peers have given up, whatever its own clock says.
            if held_until.is_some() && live.as_ref().is_some_and(|live| !live.contains(id)) {
                ended.cancel();
            }
            if ended.is_cancelled() {
                continue;
            }
            mark("SAVEPOINT one")?;
            let (tx, changes_before) = (Tx::new(driver, now, id.clone()), driver.changes());
            match transaction.run(&tx) {
                Ok(()) => {
                    news.extend(tx.into_news());
                    events.extend((driver.changes() > changes_before).then_some(transaction.event()));
                }
                Err(error @ StoreError::Unavailable(_)) => return Err(error),
                Err(_) if savepoints == Savepoints::None => {
                    driver.roll_back();
                    return self.commit(group, Savepoints::Each);
                }
                Err(_) => drop(mark("ROLLBACK TO one")?),
            }
            mark("RELEASE one")?;
        }
        clock_steps::note_time(&around, seen, !events.is_empty())?;

        let mut all_news = around.into_news();
        all_news.extend(news);
        events.iter().for_each(|event| probe::crash_point("before", event));
        driver.commit(&all_news)?;
        events.iter().for_each(|event| probe::crash_point("after", event));
        all_news.publish(&self.bus);
        Ok(!events.is_empty())
    }
}
