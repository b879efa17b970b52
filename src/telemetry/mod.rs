//! Metrics, logs and traces. No label takes its value from a request.

mod export;
mod logs;
pub mod spans;

use std::cell::RefCell;

pub use export::start_tracing;
pub use logs::{LogFormat, start_logging};
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, core::Collector,
};

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    /// Of every metric, also those with no series yet, without the prefix.
    pub names: Vec<String>,
    pub decisions: IntCounterVec,
    pub concerns: IntCounterVec,
    pub refusals: IntCounterVec,
    pub replays: IntCounterVec,
    pub duplicates: IntCounterVec,
    pub shadow_disagreements: IntCounterVec,
    pub voices: IntCounterVec,
    pub roots: IntCounterVec,
    pub unknown_outcomes: IntCounterVec,
    pub receipts: IntCounterVec,
    pub collector_runs: IntCounterVec,
    pub collector_time: HistogramVec,
    pub opinions: IntCounterVec,
    pub inhibitor_time: Histogram,
    pub witnessed: IntCounterVec,
    pub state_stops: IntCounterVec,
    pub readbacks: IntCounterVec,
    pub notices: IntCounterVec,
    pub notices_owed: IntGaugeVec,
    pub tool_pins: IntCounterVec,
    pub changed_tools: IntGaugeVec,
    pub reloads: IntCounterVec,
    pub unjournaled: IntCounter,
    pub open_cases: IntGaugeVec,
    pub paused: IntGaugeVec,
    pub oldest_hold: Gauge,
    pub ledger_up: IntGauge,
    pub clock_behind: IntGauge,
    pub configuration_current: IntGauge,
    pub hold_time: Histogram,
    pub decision_time: HistogramVec,
    pub added_latency: Histogram,
    pub commit_latency: Histogram,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        const QUICK: &[f64] = &[1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.5];
        const SLOW: &[f64] = &[0.1, 1.0, 5.0, 15.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 14400.0, 86400.0];
        let registry = Catalogue(Registry::new_custom(Some("holdpoint".into()), None)?, RefCell::default());
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, buckets: &[f64]| {
            add(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.into())))
        };
        let slow = |name, help, label| {
            add(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SLOW.into()), &[label]))
        };
        Ok(Self {
            decisions: counters("decisions_total", "Decisions on calls.", &["upstream", "rule", "decision", "mode"])?,
            concerns: counters(
                "concerns_total",
                "Soft concerns about calls that proceeded.",
                &["upstream", "rule", "mode"],
            )?,
            refusals: counters("refusals_total", "The gate's own answers, by error code.", &["upstream", "code"])?,
            replays: counters("replays_total", "Retries that got a stored answer.", &["upstream"])?,
            duplicates: counters("duplicates_prevented_total", "Repeats that were not sent.", &["upstream", "answer"])?,
            shadow_disagreements: counters(
                "shadow_disagreements_total",
                "Shadow decisions other than the enforced one.",
                &["upstream", "rule", "decision"],
            )?,
            voices: counters("voices_total", "Receipts on file when cases were decided.", &["rule"])?,
            roots: counters("roots_total", "Independent roots among those receipts.", &["rule"])?,
            unknown_outcomes: counters("unknown_outcomes_total", "Effects whose outcome was lost.", &["upstream"])?,
            receipts: counters("receipts_total", "Posted receipts.", &["result"])?,
            collector_runs: counters(
                "collector_runs_total",
                "Collectors' rounds, by how they ended.",
                &["collector", "result"],
            )?,
            collector_time: slow("collector_seconds", "From a collector's start to its end.", "collector")?,
            opinions: counters("inhibitor_opinions_total", "Questions for the inhibitor.", &["rule", "result"])?,
            inhibitor_time: histogram("inhibitor_seconds", "The wait for the model.", prometheus::DEFAULT_BUCKETS)?,
            witnessed: counters("witnessed_total", "Witnessed calls.", &["rule", "result"])?,
            state_stops: counters("state_stops_total", "Calls that a state check stopped.", &["rule", "cause"])?,
            readbacks: counters("readbacks_total", "Readbacks after effects.", &["upstream", "rule", "result"])?,
            notices: counters("notices_total", "Notices, and failed attempts to send them.", &["notifier", "result"])?,
            notices_owed: add(&registry, IntGaugeVec::new(Opts::new("notices_owed", "Notices due."), &["notifier"]))?,
            tool_pins: counters("tool_pins_total", "What pinning found in lists of tools.", &["upstream", "event"])?,
            changed_tools: add(
                &registry,
                IntGaugeVec::new(Opts::new("changed_tools", "Tools that a change holds."), &["upstream"]),
            )?,
            reloads: counters("reloads_total", "Reloads of the configuration.", &["result"])?,
            unjournaled: add(&registry, IntCounter::new("unjournaled_total", "Decisions that the journal missed."))?,
            open_cases: add(&registry, IntGaugeVec::new(Opts::new("open_cases", "Open cases."), &["state"]))?,
            paused: add(
                &registry,
                IntGaugeVec::new(Opts::new("paused", "1 for each pause."), &["caller", "upstream"]),
            )?,
            oldest_hold: add(&registry, Gauge::new("oldest_hold_seconds", "Age of the oldest case that is held."))?,
            ledger_up: add(&registry, IntGauge::new("ledger_up", "1 while effects can be recorded."))?,
            clock_behind: add(
                &registry,
                IntGauge::new("clock_behind", "1 while the clock is behind the ledger's time."),
            )?,
            configuration_current: add(
                &registry,
                IntGauge::new("configuration_current", "0 while the file on disk is refused."),
            )?,
            decision_time: slow("decision_seconds", "From a case's opening to its release, block or expiry.", "by")?,
            hold_time: histogram("hold_seconds", "From a case's opening to its dispatch, block or expiry.", SLOW)?,
            added_latency: histogram(
                "added_latency_seconds",
                "From an unheld call's last byte to its sending.",
                QUICK,
            )?,
            commit_latency: histogram("commit_latency_seconds", "Writing and syncing one group of records.", QUICK)?,
            names: registry.1.take(),
            registry: registry.0.clone(),
        })
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

/// A registry, and the names in it.
struct Catalogue(Registry, RefCell<Vec<String>>);

fn add<T: Collector + Clone + 'static>(
    Catalogue(registry, names): &Catalogue,
    metric: prometheus::Result<T>,
) -> prometheus::Result<T> {
    let metric = metric?;
    names.borrow_mut().extend(metric.desc().iter().map(|desc| desc.fq_name.clone()));
    registry.register(Box::new(metric.clone())).map(|()| metric)
}
