//! Sets up logging to stderr and to the `LogBuffer`.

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
    domain::base::problem::Problem,
    logbook::{Line, LogBuffer},
};

/// Installs the global log subscriber and the panic hook. `TEND_LOG` sets the level.
pub fn start() -> Result<LogBuffer, Problem> {
    let level = env::var("TEND_LOG").ok().filter(|level| !level.is_empty());
    let level = level.map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| Problem::invalid("TEND_LOG takes error, warn, info, debug or off"))?;
    let log_buffer = LogBuffer::start().map_err(|error| Problem::failed(format!("cannot start the log: {error}")))?;
    let printer = log_buffer.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || StderrWriter(printer.clone()))
        .with_ansi(stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .with_timer(format_time as fn(&mut Writer) -> fmt::Result)
        .log_internal_errors(false);
    // Only Tend's own lines are logged, because a library might log a URL that contains a token.
    let ours = Targets::new().with_target("tend", level);
    tracing_subscriber::registry().with(lines).with(log_buffer.clone()).with(ours).init();
    panic::set_hook(Box::new(log_panic));
    Ok(log_buffer)
}

/// Logs a panic, in place of the default hook, which would block on stderr. A formatted panic message is left out,
/// because it may contain a secret.
fn log_panic(panic: &PanicHookInfo) {
    let location = panic.location().map(ToString::to_string).unwrap_or_default();
    let message = panic.payload().downcast_ref::<&str>().map(|message| format!(": {message}")).unwrap_or_default();
    tracing::error!("Tend panicked at {location}{message}. This is a bug; please report it.");
}

/// A guard that flushes the log when it is dropped, including during a panic that ends the gateway.
pub struct FlushOnExit(pub LogBuffer);

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// A writer that queues log lines for stderr. The formatter passes each line in a single `write`.
struct StderrWriter(LogBuffer);

impl Write for StderrWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.print(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: Subscriber> Layer<S> for LogBuffer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| text = format!("{message:?}"));
        self.write(Line { at: clock::now(), level: event.metadata().level().as_str().to_lowercase(), text });
    }
}

fn format_time(line: &mut Writer) -> fmt::Result {
    write!(line, "{}", clock::now().utc().format("%Y-%m-%dT%H:%M:%S%.3fZ"))
}
