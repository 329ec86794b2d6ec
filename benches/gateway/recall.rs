//! Measures `tend recall` over 100,000 turns beside a tenth of that, and what so large an index costs an idle gateway.

use std::{cell::Cell, thread::sleep};

use chrono::{Days, Utc};

use crate::{boot, commands::succeeds, idle::SETTLES_WITHIN, report::*, support::*};

const TURNS: usize = 100_000;
const TURNS_A_DAY: usize = 100;
const VOCABULARY: f64 = 30_000.0;
/// The ranks in the vocabulary that a query's words are drawn from. The most frequent words of a language are left out
/// of a query, and those that follow are the most work.
const QUERY_RANKS: (f64, f64) = (20.0, VOCABULARY);
const QUERY_WORDS: usize = 5;

pub fn measure() {
    for (layout, fill) in [("turns", as_transcript as fn(&mut Tend, usize)), ("paragraphs of notes", as_notes)] {
        let [mut long, mut short, mut empty] = [TURNS, TURNS / 10, 0].map(|turns| {
            let mut tend = Tend::serving("[agents.main]\nworkspace = 'work'");
            tend.stop();
            fill(&mut tend, turns);
            tend.start();
            tend
        });
        let first = [&long, &short].map(|tend| succeeds(tend.command("recall word")));
        row(&format!("first `recall`, 100,000 {layout}"), "ms", first, "the same with 10,000");
        let seed = Cell::new(0);
        let search = |tend: &Tend| {
            // Both gateways get each query.
            let mut random = fastrand::Rng::with_seed(seed.replace(seed.get() + 1) / 2);
            succeeds(tend.command(&format!("recall '{}'", words(&mut random, QUERY_WORDS, QUERY_RANKS))))
        };
        let (of_long, of_short): (Vec<_>, Vec<_>) = (0..200).map(|_| (search(&long), search(&short))).unzip();
        for (name, percent) in [("median", 50), ("99th percentile", 99)] {
            let both = [&of_long, &of_short].map(|samples| percentile(samples.clone(), percent));
            row(&format!("`recall`, 100,000 {layout}, {name}"), "ms", both, "the same with 10,000");
        }
        sleep(SETTLES_WITHIN);
        let own_memory = [&long, &short].map(|tend| memory_kib(tend.pid(), "RssAnon") as f64 / 1024.0);
        row("idle memory after that, without the program's file", "MiB", own_memory, "the same with 10,000");
        [&mut long, &mut short, &mut empty].into_iter().for_each(Tend::stop);
        let both = medians(|| boot::to_ready(&mut long), || boot::to_ready(&mut empty));
        row("start to ready with that index", "ms", both, "the same with no history");
    }
}

/// Returns made-up words whose frequency falls with their rank, as Zipf's law says of a real language.
fn words(random: &mut fastrand::Rng, count: usize, (first, last): (f64, f64)) -> String {
    let word = |_| format!("w{}x", (first * (last / first).powf(random.f64())) as usize);
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

fn sentence(random: &mut fastrand::Rng) -> String {
    let count = random.usize(10..40);
    words(random, count, (1.0, VOCABULARY))
}

fn as_notes(tend: &mut Tend, turns: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    for days_ago in 0..turns / TURNS_A_DAY {
        let note: String = (0..TURNS_A_DAY).map(|_| sentence(&mut random) + "\n\n").collect();
        tend.write(&format!("work/memory/{}.md", Utc::now().date_naive() - Days::new(days_ago as u64)), note);
    }
}

/// Stores the turns, each a message and its answer, as the summarised part of one session in the last 100 days.
fn as_transcript(tend: &mut Tend, turns: usize) {
    let (mut random, now) = (fastrand::Rng::with_seed(1), Utc::now().timestamp_millis());
    let mut database = rusqlite::Connection::open(tend.path("state/tend.db")).unwrap();
    let transaction = database.transaction().unwrap();
    for number in 0..turns as i64 {
        let (said, answer) = (sentence(&mut random), sentence(&mut random));
        let entries = json!([{"user": said}, {"assistant": {"text": answer, "calls": []}}]).to_string();
        let insert = "INSERT INTO turns (session, run, created_at, origin, said, follow_up, entries, is_condensed)
                      VALUES ('main/main', ?, ?, 'chat', ?, FALSE, ?, TRUE)";
        let at = now - (turns as i64 - number) * 86_400;
        transaction.execute(insert, (format!("run_{number:012}"), at, said, entries)).unwrap();
    }
    transaction.execute("INSERT INTO summaries VALUES ('main/main', ?, 'Much.')", [turns as i64]).unwrap();
    transaction.commit().unwrap();
}
