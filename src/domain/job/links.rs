//! Groups the jobs that follow one another or share a lock, so that each group can be drawn as a graph.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::domain::run::display::ShownAs;

#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkedJob {
    pub name: String,
    /// The jobs that this one follows.
    pub after: Vec<String>,
    pub lock: Option<String>,
    /// The length of the longest chain of jobs that leads to this one.
    pub depth: usize,
    pub shown_as: Option<ShownAs>,
}

/// Two or more jobs that are tied together, directly or through others, ordered by depth.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkGroup {
    pub jobs: Vec<LinkedJob>,
}

/// Sets each job's depth, and returns the groups. A job that is tied to no other is left out.
pub fn groups(mut jobs: Vec<LinkedJob>) -> Vec<LinkGroup> {
    let index_of: BTreeMap<_, _> = jobs.iter().enumerate().map(|(index, job)| (job.name.as_str(), index)).collect();
    let (mut follows, mut shares_lock, mut first_with_lock) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (index, job) in jobs.iter().enumerate() {
        follows.extend(job.after.iter().filter_map(|name| Some((index, *index_of.get(name.as_str())?))));
        shares_lock.extend(job.lock.as_ref().map(|lock| (index, *first_with_lock.entry(lock).or_insert(index))));
    }

    // Each pass lengthens the chains by at least one job. The limit on passes guards against a cycle.
    for _ in 0..jobs.len() {
        let mut has_grown = false;
        for &(follower, upstream) in &follows {
            if jobs[follower].depth <= jobs[upstream].depth {
                (jobs[follower].depth, has_grown) = (jobs[upstream].depth + 1, true);
            }
        }
        if !has_grown {
            break;
        }
    }

    // Each job points towards the first job of its group.
    let mut parents: Vec<_> = (0..jobs.len()).collect();
    for (one, other) in follows.into_iter().chain(shares_lock) {
        let (one, other) = (first_of_group(&parents, one), first_of_group(&parents, other));
        parents[one.max(other)] = one.min(other);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, job) in jobs.into_iter().enumerate() {
        groups.entry(first_of_group(&parents, index)).or_default().push(job);
    }
    groups.values_mut().for_each(|jobs| jobs.sort_by_key(|job| job.depth));
    groups.into_values().filter(|jobs| jobs.len() > 1).map(|jobs| LinkGroup { jobs }).collect()
}

fn first_of_group(parents: &[usize], mut index: usize) -> usize {
    while parents[index] != index {
        index = parents[index];
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_are_grouped_by_what_ties_them_and_ordered_by_depth() {
        // Each job is written as its name, the jobs that it follows, and its lock.
        for (written, expected) in [
            ("a// b//", ""),
            ("a//db b//net", ""),
            ("a//db b// c//db", "a0 c0"),
            ("all/b,c/ a// b/a/ c//", "a0 c0 b1 all2"),
            ("a// b/a/db c//db x// y/x/", "a0 c0 b1 | x0 y1"),
            ("a/gone/", ""),
        ] {
            let job = |text: &str| {
                let [name, after, lock] = text.split('/').collect::<Vec<_>>().try_into().unwrap();
                let after = after.split_terminator(',').map(str::to_owned).collect();
                let lock = Some(lock.to_owned()).filter(|lock| !lock.is_empty());
                LinkedJob { name: name.to_owned(), after, lock, depth: 0, shown_as: None }
            };
            let show = |group: &LinkGroup| {
                group.jobs.iter().map(|job| format!("{}{}", job.name, job.depth)).collect::<Vec<_>>().join(" ")
            };
            let shown: Vec<_> = groups(written.split(' ').map(job).collect()).iter().map(show).collect();
            assert_eq!(shown.join(" | "), expected, "{written}");
        }
    }
}
