//! The metrics of deliveries. The gauges are read from the queues at each scrape.

use std::sync::Arc;

use prometheus::{
    GaugeVec, IntCounterVec, IntGaugeVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use super::{Lanes, events::EventCounters, lock, now, queue::Counters};

const STATUSES: [&str; 3] = ["ok", "error", "dropped"];

#[derive(Clone)]
pub struct Meters {
    deliveries: IntCounterVec,
    events: IntCounterVec,
    length: IntGaugeVec,
    oldest: GaugeVec,
    lanes: Lanes,
}

impl Meters {
    pub fn new(lanes: &Lanes) -> prometheus::Result<Self> {
        let deliveries = Opts::new(
            "deliveries_total",
            "Alerts delivered (ok), requests that failed (error), and alerts given up (dropped).",
        );
        let events = Opts::new(
            "exported_events_total",
            "Events that a sink has sent (ok) or lost (dropped).",
        );
        let length = Opts::new("delivery_queue_length", "Alerts that wait, over a sink's URLs.");
        let oldest = Opts::new("delivery_oldest_seconds", "How long the oldest alert has waited.");
        Ok(Self {
            deliveries: IntCounterVec::new(deliveries, &["sink", "status"])?,
            events: IntCounterVec::new(events, &["sink", "status"])?,
            length: IntGaugeVec::new(length, &["sink"])?,
            oldest: GaugeVec::new(oldest, &["sink"])?,
            lanes: Arc::clone(lanes),
        })
    }

    pub fn counters(&self, sink: &str) -> Counters {
        let [ok, error, dropped] =
            STATUSES.map(|status| self.deliveries.with_label_values(&[sink, status]));
        Counters { ok, error, dropped }
    }

    pub fn event_counters(&self, sink: &str) -> EventCounters {
        let [ok, dropped] =
            ["ok", "dropped"].map(|status| self.events.with_label_values(&[sink, status]));
        EventCounters { ok, dropped }
    }

    pub fn forget(&self, sink: &str) {
        for status in STATUSES {
            let _ = self.deliveries.remove_label_values(&[sink, status]);
            let _ = self.events.remove_label_values(&[sink, status]);
        }
    }
}

impl Collector for Meters {
    fn desc(&self) -> Vec<&Desc> {
        [self.deliveries.desc(), self.events.desc(), self.length.desc(), self.oldest.desc()]
            .concat()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // Held to the end, so that one scrape doesn't see another's half-filled gauges.
        let lanes = lock(&self.lanes);
        self.length.reset();
        self.oldest.reset();
        for (id, lane) in &*lanes {
            let queue = &lane.state().queue;
            let length = i64::try_from(queue.waiting().count()).unwrap_or(i64::MAX);
            let age = queue.waiting().min().map(|time| now().since(time)).unwrap_or_default();
            self.length.with_label_values(&[&id.sink]).add(length);
            let oldest = self.oldest.with_label_values(&[&id.sink]);
            oldest.set(oldest.get().max(age.as_secs_f64()));
        }
        [
            self.deliveries.collect(),
            self.events.collect(),
            self.length.collect(),
            self.oldest.collect(),
        ]
        .concat()
    }
}
