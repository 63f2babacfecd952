//! Sends alerts, and any chosen events, to outside services. Each URL has a queue and a thread of its own.

pub(crate) mod client;
mod events;
mod kinds;
mod lane;
mod metrics;
mod notification;
mod queue;
mod restore;
#[cfg(test)]
mod tests;
mod worker;

use std::{
    collections::BTreeMap,
    io, mem,
    path::{self, Path},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use sandwatch_core::{
    config::sink::SinkConfig,
    model::{Alert, Output, SandboxInfo},
    sync::lock,
};
use sandwatch_history::store::{
    Store,
    deliveries::{self, Delivery, Journal, QueueId},
    now,
};

use self::{
    client::{Client, Route},
    events::Exporter,
    lane::{Lane, Phase, State},
    metrics::Meters,
    queue::Queue,
    restore::{Restored, Waiting, restore},
};
use super::{Metrics, Sink, recent::RecentIds};

#[derive(Clone)]
pub struct Deliveries(Arc<DeliveryState>);

struct DeliveryState {
    store: Option<Store>,
    state_dir: Arc<Path>,
    meters: Meters,
    lanes: Lanes,
    exporters: Mutex<BTreeMap<QueueId, Arc<Exporter>>>,
    announced: Mutex<RecentIds>,
}

type Lanes = Arc<Mutex<BTreeMap<QueueId, Arc<Lane>>>>;

/// The sinks that are sending the events that they still had at the stop.
#[must_use]
pub struct LastEvents(Vec<Arc<Exporter>>);

impl LastEvents {
    pub fn finish_by(self, deadline: Instant) {
        self.0.iter().for_each(|it| it.close_by(deadline));
    }
}

impl Deliveries {
    /// Checks that the files which the sinks name can be used. Sends nothing.
    pub fn check(sinks: &[SinkConfig]) -> Result<()> {
        for sink in sinks {
            for address in &sink.addresses {
                Client::check(sink, address).with_context(|| format!("sink {}", sink.name))?;
            }
        }
        Ok(())
    }

    pub fn start(
        sinks: &[SinkConfig],
        store: Option<Store>,
        metrics: Option<&Metrics>,
        state_dir: &Path,
    ) -> Result<Self> {
        Self::check(sinks)?;
        let Restored { waiting, announced, missed } =
            store.as_ref().map(restore).unwrap_or_default();
        let lanes = Lanes::default();
        let meters = Meters::new(&lanes)?;
        let deliveries = Self(Arc::new(DeliveryState {
            store,
            state_dir: path::absolute(state_dir).unwrap_or_else(|_| state_dir.into()).into(),
            meters: meters.clone(),
            lanes,
            exporters: Mutex::default(),
            announced: Mutex::new(announced),
        }));
        deliveries.arrange(sinks, waiting)?;
        missed.iter().try_for_each(|alert| deliveries.enqueue(alert))?;
        if let Some(metrics) = metrics {
            metrics.registry().register(Box::new(meters))?;
        }
        Ok(deliveries)
    }

    /// Replaces the sinks. If the new ones are invalid, the old ones stay.
    pub fn reconfigure(&self, sinks: &[SinkConfig]) -> Result<()> {
        Self::check(sinks)?;
        self.arrange(sinks, BTreeMap::new())
    }

    /// Tries for this long to send the queued alerts. The rest stay in the store, so call `Store::finish` afterwards.
    pub fn finish(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.finish_alerts(patience).finish_by(deadline);
    }

    /// The same, but it does not wait for the events, which need no store.
    pub fn finish_alerts(&self, patience: Duration) -> LastEvents {
        let lanes = mem::take(&mut *lock(&self.0.lanes));
        for lane in lanes.values() {
            lane.change(|state| state.phase = Phase::LastTry);
        }
        let exporters = mem::take(&mut *lock(&self.0.exporters));
        for exporter in exporters.values() {
            exporter.set_phase(Phase::LastTry);
        }
        let deadline = Instant::now() + patience;
        for lane in lanes.values() {
            lane.close_by(deadline);
        }
        LastEvents(exporters.into_values().collect())
    }

    /// Starts, updates and stops lanes to match `sinks`. `waiting` holds deliveries that have no lane yet.
    fn arrange(&self, sinks: &[SinkConfig], mut waiting: Waiting) -> Result<()> {
        let DeliveryState { store, state_dir, meters, lanes, .. } = &*self.0;
        let mut lanes = lock(lanes);
        let mut routes = BTreeMap::new();
        for sink in sinks {
            for (address, position) in sink.addresses.iter().zip(0..) {
                let (sink, address) = (sink.clone(), address.clone());
                let id = QueueId { sink: sink.name.clone(), position };
                routes.insert(id, Arc::new(Route { sink, address, state_dir: state_dir.clone() }));
            }
        }
        self.arrange_exporters(&routes)?;
        for (id, lane) in lanes.extract_if(.., |id, _| !routes.contains_key(id)) {
            waiting.insert(id, lane.close());
        }
        for (id, route) in routes {
            if let Some(lane) = lanes.get(&id) {
                lane.change(|state| state.route = route);
                continue;
            }
            let journal = Journal::new(store.clone(), id.clone());
            let backlog = waiting.remove(&id).unwrap_or_default();
            let lane = Lane::new(route, Queue::new(journal, meters.counters(&id.sink), backlog));
            worker::spawn(lane.clone())
                .with_context(|| format!("can't start a thread for sink {}", id.sink))?;
            lanes.insert(id, lane);
        }
        for (id, mut orphans) in waiting {
            // If a sink's list of URLs has shrunk, its last URL takes over the queues past the end.
            if let Some((_, heir)) = lanes.iter().rfind(|(other, _)| other.sink == id.sink) {
                for delivery in orphans {
                    heir.change(|state| state.queue.add(delivery));
                }
            } else {
                orphans.retain(|delivery| delivery.fires_until.is_none());
                if !orphans.is_empty() {
                    let (sink, count) = (&id.sink, orphans.len());
                    tracing::warn!(
                        "sink {sink} is no longer configured; {count} alerts are not sent"
                    );
                }
                meters.forget(&id.sink);
            }
            Journal::new(store.clone(), id).rewrite(Vec::new());
        }
        Ok(())
    }

    fn arrange_exporters(&self, routes: &BTreeMap<QueueId, Arc<Route>>) -> Result<()> {
        let mut exporters = lock(&self.0.exporters);
        let takes_events =
            |id: &QueueId| routes.get(id).is_some_and(|it| !it.sink.events.is_empty());
        for (_, exporter) in exporters.extract_if(.., |id, _| !takes_events(id)) {
            exporter.set_phase(Phase::LastTry);
        }
        for (id, route) in routes.iter().filter(|(id, _)| takes_events(id)) {
            if let Some(exporter) = exporters.get(id) {
                exporter.set_route(route.clone());
                continue;
            }
            let exporter = Exporter::start(route.clone(), self.0.meters.event_counters(&id.sink))
                .with_context(|| format!("can't start a thread for sink {}", id.sink))?;
            exporters.insert(id.clone(), exporter);
        }
        Ok(())
    }

    fn enqueue(&self, alert: &Alert) -> io::Result<()> {
        let lanes = lock(&self.0.lanes);
        let key: Arc<str> = key(alert).into();
        let delivery = Delivery {
            key: key.clone(),
            severity: alert.severity,
            alert: serde_json::to_string(alert)?.into(),
            queued: now(),
            fires_until: None,
        };
        let is_new = lock(&self.0.announced).insert(&key);
        for lane in lanes.values() {
            lane.change(|State { route, queue, .. }| match is_new {
                _ if alert.severity < route.sink.min_severity => {}
                true => queue.add(delivery.clone()),
                false => queue.repeat(delivery.clone(), route.format()),
            });
        }
        // Recorded even if no sink takes the alert, or a sink that is added later would be sent it as missed.
        if is_new && let Some(store) = &self.0.store {
            store.submit(move |db| deliveries::announce(db, &key));
        }
        Ok(())
    }
}

impl Sink for Deliveries {
    fn write(&mut self, sandbox: &SandboxInfo, output: &Output) -> io::Result<()> {
        match output {
            Output::Event(event) => {
                lock(&self.0.exporters).values().try_for_each(|it| it.offer(sandbox, event))
            }
            Output::Alert(alert) => self.enqueue(alert),
            _ => Ok(()),
        }
    }
}

impl Drop for DeliveryState {
    fn drop(&mut self) {
        for lane in lock(&self.lanes).values() {
            lane.close();
        }
        lock(&self.exporters).values().for_each(|it| it.set_phase(Phase::Closed));
    }
}

/// Identifies an alert. The id alone is not enough: an engine that resumes from a checkpoint may reuse one.
fn key(alert: &Alert) -> String {
    format!("{}-{}", alert.id, alert.time.0)
}
