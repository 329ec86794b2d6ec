//! The handler for `/metrics`, which returns the OpenMetrics text format that Prometheus reads.

use std::fmt;

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use super::{
    State, control,
    openapi::{DescribeOperation, OperationBuilder},
    wire::{GatewayState, GatewayStatus, Overview},
};
use crate::{
    domain::{
        base::{StringEnum, problem::Problem},
        budget::{
            counters::{Counter, Counters, LATENESS_BOUNDS_MILLIS},
            spend::Cost,
        },
        run::{Status, attempt::Decision},
        trouble::TroubleKind,
    },
    store::JobOutcome,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The label for a job's name. Prometheus has a label `job` of its own, for what it scrapes.
const JOB_LABEL: &str = "job_name";

pub struct Metrics(String);

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, OPEN_METRICS)], self.0).into_response()
    }
}

impl DescribeOperation for Metrics {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<String>(StatusCode::OK, OPEN_METRICS);
    }
}

pub async fn scrape(api: State) -> Result<Metrics, Problem> {
    let counters = api.store.counters().await?;
    let outcomes = api.store.job_outcomes().await?;
    let models = api.config().models.keys().cloned().collect();
    let (mut registry, mut text) = (Registry::with_prefix("tend"), String::new());
    let dropped = ConstCounter::new(api.log_buffer.dropped_lines());
    registry.register("log_lines_dropped", "Lines that stderr or the log's file was too slow for", dropped);
    registry.register_collector(Box::new(Snapshot {
        status: control::status(api).await?.0,
        counters,
        outcomes,
        models,
    }));
    text::encode(&mut text, &registry).map_err(|error| Problem::failed(error.to_string()))?;
    Ok(Metrics(text))
}

/// The values that one scrape reports.
#[derive(Debug)]
struct Snapshot {
    status: GatewayStatus,
    counters: Counters,
    outcomes: Vec<JobOutcome>,
    models: Vec<String>,
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_gauges(&mut out)?;
        self.encode_outcomes(&mut out)?;
        self.encode_counters(&mut out)?;
        self.encode_lateness(&mut out)
    }
}

impl Snapshot {
    /// Encodes the gauges, which describe the current state.
    fn encode_gauges(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (status @ GatewayStatus { state, .. }, Overview { jobs, runs, messages, .. }) =
            (&self.status, &self.status.overview);
        let mut gauge = |name, help, label, values: &[(&str, i64)]| {
            encode_labelled(
                out,
                name,
                help,
                label,
                values.iter().map(|&(label, value)| (label, ConstGauge::new(value))),
            )
        };
        let states: Vec<_> = GatewayState::ALL.iter().map(|one| (one.as_str(), i64::from(one == state))).collect();
        gauge("state", "1 for the state that the gateway is in", "state", &states)?;
        gauge("jobs", "Jobs", "state", &[("enabled", jobs.enabled), ("disabled", jobs.disabled)])?;
        let open = [("queued", runs.queued), ("running", runs.running), ("waiting", runs.waiting)];
        gauge("runs_open", "Runs that have not ended", "status", &open)?;
        let unsent = [("pending", messages.pending), ("failed", messages.failed), ("unknown", messages.unknown)];
        gauge("outbox_messages", "Messages that are neither delivered nor dismissed", "status", &unsent)?;
        let of_kind = |kind: &TroubleKind| {
            (kind.as_str(), status.trouble_list.iter().filter(|one| one.kind == *kind).map(|one| one.count).sum())
        };
        gauge("troubles", "What needs a person", "kind", &TroubleKind::ALL.iter().map(of_kind).collect::<Vec<_>>())
    }

    /// Encodes each job's last success and last duration. A job that has only failed so far reports a last success of
    /// 0, so that an alert on the age of that success covers it.
    fn encode_outcomes(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name, help, millis: fn(&JobOutcome) -> Option<i64>| {
            let members = self
                .outcomes
                .iter()
                .filter_map(|outcome| Some((outcome.job.as_str(), ConstGauge::new(millis(outcome)? as f64 / 1000.0))));
            encode_labelled(out, name, help, JOB_LABEL, members)
        };
        gauge("job_last_success_timestamp_seconds", "When a job's latest successful run ended", |outcome| {
            Some(outcome.last_success_at.unwrap_or_default().millis())
        })?;
        gauge("job_last_duration_seconds", "How long a job's latest run took", |outcome| {
            Some(outcome.last_duration?.millis())
        })
    }

    /// Encodes the counters. Every label that is known in advance is reported from 0, because Prometheus would
    /// otherwise miss its first increase.
    fn encode_counters(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut counter = |name, help, which, label, labels: &[&str]| {
            let value = |label| match self.counters.get(which, label) {
                billionths if which == Counter::Cost => f64::from(Cost(billionths)),
                count => count as f64,
            };
            encode_labelled(
                out,
                name,
                help,
                label,
                labels.iter().map(|&label| (label, ConstCounter::new(value(label)))),
            )
        };
        let ends: Vec<_> =
            Status::ALL.iter().filter(|status| !status.is_open()).map(|status| status.as_str()).collect();
        counter("runs", "Runs that have ended, and slots that were skipped", Counter::Ended, "status", &ends)?;
        let decisions: Vec<_> = Decision::ALL.iter().map(|decision| decision.as_str()).collect();
        counter("recoveries", "Runs that a crash or a stop cut short", Counter::Recovered, "decision", &decisions)?;
        let mut models: Vec<_> =
            self.models.iter().map(String::as_str).chain(self.counters.labels(Counter::Calls)).collect();
        models.sort_unstable();
        models.dedup();
        counter("model_calls", "Calls to models", Counter::Calls, "model", &models)?;
        counter("input_tokens", "Tokens that models read", Counter::InputTokens, "model", &models)?;
        counter("cached_tokens", "The part of those that came from a cache", Counter::CachedTokens, "model", &models)?;
        counter("output_tokens", "Tokens that models wrote", Counter::OutputTokens, "model", &models)?;
        counter("cost", "What models cost, in the currency of their prices", Counter::Cost, "model", &models)
    }

    /// Encodes the histogram of how long after its slot each run started.
    fn encode_lateness(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (seconds, count) =
            (|millis| millis as f64 / 1000.0, |label: &str| self.counters.get(Counter::Late, label) as u64);
        let bounded = LATENESS_BOUNDS_MILLIS.map(|bound| (seconds(bound), count(&bound.to_string())));
        let buckets = [&bounded[..], &[(f64::INFINITY, count(""))]].concat();
        let (sum, all) =
            (seconds(self.counters.get(Counter::LateMillis, "")), buckets.iter().map(|(_, count)| count).sum());
        out.encode_descriptor(
            "lateness_seconds",
            "From a slot's time to the start of its run",
            None,
            MetricType::Histogram,
        )?
        .encode_histogram::<NoLabelSet>(sum, all, &buckets, None)
    }
}

/// Encodes a metric family with one label. Writes nothing if the family has no members.
fn encode_labelled<'a, M: EncodeMetric>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    members: impl Iterator<Item = (&'a str, M)>,
) -> fmt::Result {
    let mut members = members.peekable();
    let Some((_, first)) = members.peek() else { return Ok(()) };
    let mut family = out.encode_descriptor(name, help, None, first.metric_type())?;
    members.try_for_each(|(value, metric)| metric.encode(family.encode_family(&[(label, value)])?))
}
