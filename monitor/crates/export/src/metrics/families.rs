//! Declares metrics, and registers each as it is made.

use prometheus::{
    Gauge, GaugeVec, IntCounter, IntCounterVec, Opts, Registry, Result, core::Collector,
};

pub struct Families(pub Registry);

impl Families {
    fn add<C: Collector + Clone + 'static>(&self, family: C) -> Result<C> {
        self.0.register(Box::new(family.clone()))?;
        Ok(family)
    }

    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.add(IntCounter::new(name, help)?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str) -> Result<Gauge> {
        self.add(Gauge::new(name, help)?)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    /// A counter for each value of the label, in their order.
    ///
    /// All are created at once, since `increase()` misses the first step of a series that was absent before.
    pub fn row(&self, name: &str, help: &str, (label, values): Label) -> Result<Vec<IntCounter>> {
        let family = self.counters(name, help, &[label])?;
        Ok(values.iter().map(|value| family.with_label_values(&[value])).collect())
    }

    /// Like [`Self::row`], for each pair of values of two labels.
    pub fn table(
        &self,
        name: &str,
        help: &str,
        (down, rows): Label,
        (across, columns): Label,
    ) -> Result<Vec<Vec<IntCounter>>> {
        let family = self.counters(name, help, &[down, across])?;
        let row = |row| columns.iter().map(|cell| family.with_label_values(&[row, cell])).collect();
        Ok(rows.iter().map(row).collect())
    }
}

/// A label's name, and all its values.
pub type Label = (&'static str, Vec<&'static str>);

pub fn label<T: Copy>(name: &'static str, all: &[T], text: fn(T) -> &'static str) -> Label {
    (name, all.iter().copied().map(text).collect())
}

/// The `status` label: index 0 is a success, and 1 a failure.
pub fn status() -> Label {
    ("status", vec!["ok", "error"])
}
