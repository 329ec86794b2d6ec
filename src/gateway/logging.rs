//! The log, on stderr and in the logbook.

use std::{
    env, fmt,
    io::{self, IsTerminal, Write, stderr},
    panic::{self, PanicHookInfo},
};

use tracing::{Event, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::format::Writer,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use crate::{
    clock,
    domain::problem::Problem,
    logbook::{Line, Logbook},
};

pub fn start() -> Result<Logbook, Problem> {
    let level = env::var("TEND_LOG").ok().filter(|level| !level.is_empty());
    let level = level.map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| Problem::invalid("TEND_LOG takes error, warn, info, debug or off"))?;
    let logbook = Logbook::start().map_err(|error| Problem::failed(format!("cannot start the log: {error}")))?;
    let printer = logbook.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || Printer(printer.clone()))
        .with_ansi(stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .with_timer(time as fn(&mut Writer) -> fmt::Result)
        .log_internal_errors(false);
    // Only Tend's own lines: a library's may hold an address with a token in it.
    let ours = Targets::new().with_target("tend", level);
    tracing_subscriber::registry().with(lines).with(logbook.clone()).with(ours).init();
    panic::set_hook(Box::new(log_panic));
    Ok(logbook)
}

/// The default hook would wait for stderr. A message that was formatted is left out, since it may quote a secret.
fn log_panic(panic: &PanicHookInfo) {
    let place = panic.location().map(ToString::to_string).unwrap_or_default();
    let message = panic.payload().downcast_ref::<&str>().map(|message| format!(": {message}")).unwrap_or_default();
    tracing::error!("Tend panicked at {place}{message}. This is a bug; please report it.");
}

/// Writes out what is left of the log when it is dropped, also by a panic that ends the gateway.
pub struct FlushOnExit(pub Logbook);

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// The formatter hands this each line in one piece.
struct Printer(Logbook);

impl Write for Printer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.print(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: Subscriber> Layer<S> for Logbook {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| text = format!("{message:?}"));
        self.write(Line { at: clock::now(), level: event.metadata().level().as_str().to_lowercase(), text });
    }
}

fn time(line: &mut Writer) -> fmt::Result {
    write!(line, "{}", clock::now().utc().format("%Y-%m-%dT%H:%M:%S%.3fZ"))
}
