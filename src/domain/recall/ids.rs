//! Lays out the ids of passages, so that the index can narrow a search by a range of ids, which costs it nothing.
//!
//! An id is a shelf's number, then a day, and then a place within that day. Passages that follow each other have
//! consecutive ids. Those of unrelated documents are in different blocks, so they are never taken for neighbours.

use std::ops::RangeInclusive;

use crate::calendar::{Timestamp, Zone};

const SHELF_SHIFT: u32 = 50;
const DAY_SHIFT: u32 = 34;
/// Days are counted from 1970. An earlier or a later one shares the ids of the first or the last.
const LAST_DAY: i64 = (1 << (SHELF_SHIFT - DAY_SHIFT)) - 1;
const BLOCK_SIZE: i64 = 1 << 12;
/// More than the distance at which passages count as neighbours.
const GAP: i64 = 8;

/// Returns the ids on a shelf for the days from `since` to `until`.
pub fn range(shelf: i64, since: Option<Timestamp>, until: Option<Timestamp>, zone: &Zone) -> RangeInclusive<i64> {
    let day = |at| i64::from(zone.wall_clock(at).date().to_epoch_days()).clamp(0, LAST_DAY);
    let start_of = |day: i64| shelf << SHELF_SHIFT | day << DAY_SHIFT;
    start_of(since.map_or(0, day))..=start_of(until.map_or(LAST_DAY, day)) + ((1 << DAY_SHIFT) - 1)
}

/// Returns the first id for a document of `count` passages. `thread_end` is the id after the last passage of the
/// document that it continues, and `day_end` is the id after the last of its day.
pub fn first_of_document(count: i64, thread_end: Option<i64>, day_end: i64) -> i64 {
    let block_end = |end: i64| ((end + GAP) / BLOCK_SIZE + 1) * BLOCK_SIZE;
    thread_end.filter(|&end| block_end(end + count) == block_end(end)).unwrap_or(block_end(day_end))
}

/// Returns a number by which the passages of all shelves are in the order of their days.
pub fn age_order(id: i64) -> i64 {
    id % (1 << SHELF_SHIFT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_follows_the_one_before_it_unless_that_would_bring_it_near_another_document() {
        for (count, thread_end, day_end, first) in [
            (2, None, 0, 4096),
            (2, None, 4098, 8192),
            (2, None, 8190, 12288),
            (2, Some(4098), 9000, 4098),
            (90, Some(8100), 9000, 12288),
        ] {
            assert_eq!(first_of_document(count, thread_end, day_end), first);
        }
    }

    #[test]
    fn the_ranges_of_days_and_of_shelves_adjoin() {
        let (zone, day) = (Zone::utc(), |days: i64| Some(Timestamp::from_seconds(days * 86_400)));
        assert_eq!(range(1, None, day(9), &zone).end() + 1, *range(1, day(10), None, &zone).start());
        assert_eq!(range(1, day(-5), day(99_999), &zone), 1 << 50..=(2 << 50) - 1);
        assert_eq!(*range(8191, None, None, &zone).end(), i64::MAX);
    }
}
