//! Sends alerts to outside services. Each URL has a queue and a thread of its own.

mod client;
mod journal;
mod kinds;
mod lane;
mod meters;
mod page;
mod queue;
mod recall;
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
    model::{Alert, Output, SandboxInfo, Time},
    sync::lock,
};
use sandwatch_history::store::{
    Store,
    deliveries::{self, Delivery, QueueId},
};

use self::{
    client::Client,
    journal::Journal,
    lane::Lane,
    meters::Meters,
    recall::{Recalled, Waiting, recall},
    worker::Route,
};
use super::{Metrics, Sink, recent::RecentIds};

const LAST_TRY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Deliveries(Arc<DeliveryState>);

struct DeliveryState {
    store: Option<Store>,
    state_dir: Arc<Path>,
    meters: Meters,
    lanes: Lanes,
    announced: Mutex<RecentIds>,
}

type Lanes = Arc<Mutex<BTreeMap<QueueId, Arc<Lane>>>>;

impl Deliveries {
    /// Whether the files that the sinks name can be used. It sends nothing.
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
        let Recalled { waiting, announced: keys, missed } =
            store.as_ref().map(recall).unwrap_or_default();
        let mut announced = RecentIds::default();
        for key in keys {
            announced.insert(&key);
        }
        let lanes = Lanes::default();
        let meters = Meters::new(&lanes)?;
        let deliveries = Self(Arc::new(DeliveryState {
            store,
            state_dir: path::absolute(state_dir).unwrap_or_else(|_| state_dir.into()).into(),
            meters: meters.clone(),
            lanes,
            announced: Mutex::new(announced),
        }));
        deliveries.arrange(sinks, waiting)?;
        missed.iter().try_for_each(|alert| deliveries.enqueue(alert))?;
        if let Some(metrics) = metrics {
            metrics.register(Box::new(meters))?;
        }
        Ok(deliveries)
    }

    /// On an error in `sinks`, the old ones stay.
    pub fn reconfigure(&self, sinks: &[SinkConfig]) -> Result<()> {
        Self::check(sinks)?;
        self.arrange(sinks, BTreeMap::new())
    }

    /// Gives what waits a brief last try. What is left stays in the store, so finish that afterwards.
    pub fn finish(&self) {
        let lanes = mem::take(&mut *lock(&self.0.lanes));
        for lane in lanes.values() {
            lane.hurry();
        }
        let deadline = Instant::now() + LAST_TRY;
        for lane in lanes.values() {
            lane.close_by(deadline);
        }
    }

    fn arrange(&self, sinks: &[SinkConfig], mut waiting: Waiting) -> Result<()> {
        let DeliveryState { store, state_dir, meters, lanes, .. } = &*self.0;
        let mut lanes = lock(lanes);
        let mut routes = BTreeMap::new();
        for sink in sinks {
            for (address, position) in sink.addresses.iter().zip(0..) {
                let (sink, address) = (sink.clone(), address.clone());
                let id = QueueId { sink: sink.name.clone(), position };
                routes.insert(id, Route { sink, address, state_dir: state_dir.clone() });
            }
        }
        for (id, lane) in lanes.extract_if(.., |id, _| !routes.contains_key(id)) {
            waiting.insert(id, lane.close());
        }
        for (id, route) in routes {
            if let Some(lane) = lanes.get(&id) {
                lane.reroute(route);
                continue;
            }
            let journal = Journal::new(store.clone(), id.clone());
            let backlog = waiting.remove(&id).unwrap_or_default();
            let lane = Lane::new(route, journal, meters.counters(&id.sink), backlog);
            worker::spawn(lane.clone())
                .with_context(|| format!("can't start a thread for sink {}", id.sink))?;
            lanes.insert(id, lane);
        }
        for (id, mut orphans) in waiting {
            // A list that has shrunk has moved its later URLs forward.
            if let Some((_, heir)) = lanes.iter().rfind(|(other, _)| other.sink == id.sink) {
                for delivery in orphans {
                    heir.inherit(delivery);
                }
            } else {
                orphans.retain(|delivery| delivery.fires_until.is_none());
                if !orphans.is_empty() {
                    let (sink, count) = (&id.sink, orphans.len());
                    tracing::warn!("sink {sink} has left the config; {count} alerts are not sent");
                }
                meters.forget(&id.sink);
            }
            Journal::new(store.clone(), id).rewrite(Vec::new());
        }
        Ok(())
    }

    fn enqueue(&self, alert: &Alert) -> io::Result<()> {
        let lanes = lock(&self.0.lanes);
        let takers: Vec<_> = lanes.values().filter(|lane| lane.takes(alert.severity)).collect();
        let key: Arc<str> = key(alert).into();
        let delivery = Delivery {
            key: key.clone(),
            severity: alert.severity,
            alert: serde_json::to_string(alert)?.into(),
            queued: now(),
            fires_until: None,
        };
        let is_new = lock(&self.0.announced).insert(&key);
        for lane in takers {
            lane.offer(delivery.clone(), is_new);
        }
        // Also when no sink takes it, or a sink that is added later would get it as missed.
        if is_new && let Some(store) = &self.0.store {
            store.submit(move |db| deliveries::announce(db, &key));
        }
        Ok(())
    }
}

impl Sink for Deliveries {
    fn write(&mut self, _: &SandboxInfo, output: &Output) -> io::Result<()> {
        match output {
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
    }
}

/// An engine that resumes from a checkpoint may give an id to a second alert.
fn key(alert: &Alert) -> String {
    format!("{}-{}", alert.id, alert.time.0)
}

fn now() -> Time {
    Time(jiff::Timestamp::now().as_microsecond())
}
