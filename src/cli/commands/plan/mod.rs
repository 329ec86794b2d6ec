//! The `tend plan` command, which forecasts what a config would do and changes nothing.
//!
//! The config is read here and not by the gateway, which may be unable to see the file.

mod report;
mod timeline;

use std::{env, io::stdout, path::PathBuf};

use self::report::Report;
use crate::{
    calendar::{At, TimeDelta},
    cli::{CliResult, Context},
    clock,
    config::{Config, Paths},
    domain::{
        base::{problem::Problem, text::pluralize},
        forecast::{Forecast, Span, baseline::Baseline, timeline::Grid},
    },
};

/// The width of output that goes to a pipe or a file.
const DEFAULT_WIDTH: usize = 100;
/// A narrower terminal has no room for a name beside a timeline.
const MIN_WIDTH: usize = 40;
const MAX_WIDTH: usize = 400;

#[derive(clap::Args)]
pub struct Rehearse {
    /// The config to try [default: the one in use]
    pub file: Option<PathBuf>,
    /// Try FILE in the place of this included file, which need not exist yet
    #[arg(long = "as", value_name = "INCLUDED", requires = "file")]
    pub in_place_of: Option<PathBuf>,
    /// How far to look ahead, at most 366d
    #[arg(long = "for", value_name = "DURATION", default_value = "7d")]
    length: TimeDelta,
    /// Begin at an instant, at a local time ("2027-03-28 00:00") or after a delay [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<At>,
    /// Show every job and finding, and not only the first of a long list
    #[arg(long)]
    all: bool,
}

impl Rehearse {
    pub async fn run(self, context: &Context) -> CliResult {
        let file = match self.file {
            Some(file) => Paths::find(Some(file), Some(context.paths.state.clone()))?,
            None => context.paths.clone(),
        };
        let answer = fetch_baseline(context).await;
        let baseline = answer.as_ref().ok();
        let host_zone = baseline.and_then(|baseline| baseline.host_zone.clone());
        let config = Config::load_draft(&file, self.in_place_of.as_deref(), &context.paths, host_zone)?;
        let (zone, now) = (&config.catalog.zone, baseline.map_or_else(clock::now, |baseline| baseline.now));
        let span = Span::new(now, self.from.map(|from| from.resolve(now, zone)), self.length)?;
        context.screen.warnings(&config.warnings);

        let width = terminal_width();
        let grid = Grid::fitting(span, zone, timeline::max_cells(width));
        let mut forecast = Forecast::new(config.as_draft()?, baseline, span, grid)?;
        if let Err(problem) = &answer {
            let note = format!(
                "Nothing is compared with the running config, because {}. Every job counts as new, and no duration, \
                 overlap, wait or spend can be predicted.",
                problem.message
            );
            forecast.notes.insert(0, note);
        }
        if let unread @ [first, ..] = &config.secrets.unread[..] {
            let count = pluralize(unread.len() as i64, "secret");
            forecast.notes.push(format!("{count} could not be read here. Only the gateway needs secrets ({first})."));
        }
        let report = Report { forecast: &forecast, file: &file.config, zone, grid, width, shows_all: self.all };
        context.screen.show(&forecast, |_| report.render())
    }
}

async fn fetch_baseline(context: &Context) -> Result<Baseline, Problem> {
    context.client()?.get(&["baseline"]).await
}

fn terminal_width() -> usize {
    let of_terminal = || rustix::termios::tcgetwinsize(stdout()).ok().map(|size| usize::from(size.ws_col));
    let width = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).or_else(of_terminal);
    width.filter(|&width| width > 0).unwrap_or(DEFAULT_WIDTH).clamp(MIN_WIDTH, MAX_WIDTH)
}
