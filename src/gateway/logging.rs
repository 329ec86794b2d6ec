//! Sets up logging: reads its settings, and passes the events and spans of `tracing` to the `LogBuffer`.

use std::{
    env,
    io::{IsTerminal, stderr},
    panic::{self, PanicHookInfo},
};

use tracing::{Event, Subscriber, level_filters::LevelFilter, span};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::{
    clock,
    domain::base::problem::Problem,
    log_buffer::{Fields, Format, LogBuffer, Record, Style},
};

/// Reads the level from `TEND_LOG`, and the format of stderr from `TEND_LOG_FORMAT`.
pub fn settings() -> Result<(LevelFilter, Style), Problem> {
    let level = env::var("TEND_LOG").ok().filter(|level| !level.is_empty());
    let level = level.map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| Problem::invalid("TEND_LOG takes error, warn, info, debug or off"))?;
    Ok((level, stderr_style()?))
}

/// Installs the global log subscriber and the panic hook.
pub fn start() -> Result<LogBuffer, Problem> {
    let (level, style) = settings()?;
    let log_buffer =
        LogBuffer::start(style).map_err(|error| Problem::failed(format!("cannot start the log: {error}")))?;
    // Only Tend's own lines are logged, because a library might log a URL that contains a token.
    let ours = Targets::new().with_target("tend", level);
    tracing_subscriber::registry().with(log_buffer.clone()).with(ours).init();
    panic::set_hook(Box::new(log_panic));
    Ok(log_buffer)
}

fn stderr_style() -> Result<Style, Problem> {
    let format = match env::var_os("TEND_LOG_FORMAT").unwrap_or_default().to_str() {
        Some("" | "text") => Format::Text,
        Some("json") => Format::Json,
        _ => return Err(Problem::invalid("TEND_LOG_FORMAT takes text or json")),
    };
    let has_colour = stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    Ok(Style { format, is_journal: is_stderr_the_journal(), has_colour })
}

/// Returns whether `JOURNAL_STREAM` names the device and inode of stderr, as systemd.exec(5) describes. That the
/// variable is set proves nothing, because a process inherits it even if its stderr is redirected.
fn is_stderr_the_journal() -> bool {
    let (Ok(stream), Ok(stat)) = (env::var("JOURNAL_STREAM"), rustix::fs::fstat(stderr())) else { return false };
    stream == format!("{}:{}", stat.st_dev, stat.st_ino)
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

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogBuffer {
    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let message = fields.0.shift_remove("message").unwrap_or_default();
        let mut record = Record::new(clock::now(), *event.metadata().level(), message.as_str().unwrap_or_default());
        record.fields = fields;
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            record.span.0.extend(span.extensions().get::<Fields>().cloned().unwrap_or_default().0);
        }
        self.log(&record);
    }
}
