//! Kills the gateway with SIGKILL while hook calls arrive. An acknowledged call must run once, and an unacknowledged
//! call can be sent again.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use crate::support::*;

const NO_SAFE_MODE: &str = "crash_loop = { boots = 1000 }";

#[test]
fn each_event_runs_once_after_a_kill_at_each_commit_and_effect() {
    let work = "run = 'echo $TEND_JOB $(cat) | tee -a effects'\n";
    let jobs = format!(
        "{}{work}[jobs.next]\nafter = 'a'\n{work}[jobs.end]\non_exit = 'echo begun >> effects'\n{work}",
        hook("a")
    );
    let points = sweep(5, |nth| {
        let endpoint = HttpEndpoint::default();
        let mut tend = Tend::new(&(endpoint.config() + NO_SAFE_MODE + &jobs));
        let is_done = |tend: &Tend| tend.is_settled() && tend.try_run("jobs list").stdout.contains("done");
        tend.try_start(&[("TEND_TEST_CRASH", &format!("* * {nth}"))]);
        let answers = ["1", "2"].map(|key| endpoint.try_call("a", key, key));
        until(|| tend.has_exited() || is_done(&tend));
        let has_crashed = tend.end_trial();

        tend.start();
        for (key, answer) in ["1", "2"].into_iter().zip(answers) {
            let again = endpoint.call("a", key, key);
            assert!(answer.is_none_or(|(status, first)| status == 202 && first["id"] == again));
        }
        until(|| tend.json("jobs show end")["enabled"] == false);
        tend.settle();
        let (effects, notices) = (tend.lines("effects"), tend.notices().concat());
        let times = |effect: &str| effects.iter().filter(|line| *line == effect).count();
        assert!(effects.iter().all(|effect| times(effect) == 1), "{effects:?}");
        let runs = ["a", "next", "end"].map(|job| tend.runs(job));
        for run in runs.concat().iter().map(|run| tend.show(run)) {
            let effect = format!("{} {}", text(&run["job"]), text(&run["input"]["text"]).trim());
            assert!(
                run["status"] == "succeeded" && times(&effect) == 1
                    || run["status"] == "lost" && notices.contains(id(&run)),
                "{run}"
            );
        }
        let successes = runs[0].iter().filter(|run| run["status"] == "succeeded").count();
        let interruptions = notices.matches("watches was interrupted").count();
        assert_eq!(runs.map(|runs| runs.len()), [2, successes, 1 - interruptions]);
        assert_has(&tend.try_run("doctor").stdout, &["the database is whole"]);
        has_crashed
    });
    assert!(points > 40, "only {points} crash points were reached");
}

/// `TEND_HOOK_CALLS` sets the number of calls, which must be a multiple of 20.
#[test]
fn thousands_of_calls_from_32_clients_among_kills_give_one_run_for_each_key() {
    const JOBS: usize = 16;
    let total = amount("TEND_HOOK_CALLS", 2000);
    let jobs: String = (0..JOBS).map(|job| hook(&format!("j{job}")) + "say = 'Done.'\nto = 'none'").collect();
    let (mut tend, endpoint) = HttpEndpoint::serving(&format!("{NO_SAFE_MODE}{jobs}"));
    let (next, mut random) = (AtomicUsize::new(0), fastrand::Rng::with_seed(1));
    let client = || {
        let calls = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst)).take_while(|&call| call < total);
        // A repeated key is sent either immediately, so that it races with the original call, or much later.
        let keys = calls.map(|call| {
            if call % 20 == 9 {
                call - 1
            } else if call % 20 == 19 {
                call / 20 * 10
            } else {
                call
            }
        });
        let accepted = |key: usize| {
            endpoint
                .try_call(&format!("j{}", key % JOBS), &key.to_string(), key.to_string())
                .filter(|answer| answer.0 == 202)
        };
        keys.map(|key| (key.to_string(), id(&until_some(|| accepted(key)).1).to_owned())).collect::<Vec<_>>()
    };
    let answers: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..32).map(|_| scope.spawn(client)).collect();
        for kill in 1..=10 {
            until(|| next.load(Ordering::SeqCst) > kill * total / 11);
            thread::sleep(Duration::from_millis(random.u64(..20)));
            tend.kill();
            tend.start();
        }
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    (0..JOBS).for_each(|job| tend.await_backlog(&format!("j{job}"), |length| length == 0));

    let database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    let mut query =
        database.prepare("SELECT text, id FROM runs JOIN inputs ON run = id WHERE status = 'succeeded'").unwrap();
    let runs: Vec<(String, String)> =
        query.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().flatten().collect();
    let by_key: BTreeMap<_, _> = runs.iter().cloned().collect();
    assert_eq!((answers.len(), runs.len(), by_key.len()), (total, total / 10 * 9, total / 10 * 9));
    assert!(answers.iter().all(|(key, id)| by_key[key] == *id));
}
