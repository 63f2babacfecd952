//! Judges the calls of synchronous sources before they run.

use super::{watch::Edges, watched::Watched};
use crate::model::{Decision, Input, Leave, Ruling, Standing, Via};

impl Watched {
    /// Feeds what was posted. A call is judged as it came, before any of it is redacted.
    pub fn feed_posted(&mut self, edges: &mut Edges, inputs: Vec<Input>) {
        for input in inputs {
            let decision = match &input {
                Input::Call(call) if call.via != Via::Otlp => {
                    let policy = self.flow.engine.policy();
                    let ruling = policy.judge(&call.tool, &call.intent, &call.input);
                    (ruling != Ruling::FREE).then(|| Decision {
                        time: call.time,
                        id: call.id.clone(),
                        session: call.session.clone(),
                        via: call.via,
                        standing: match ruling.action {
                            Leave::Allow => Standing::Allowed,
                            Leave::Ask => Standing::Held,
                            Leave::Deny => Standing::Denied,
                        },
                        ruling,
                    })
                }
                _ => None,
            };
            self.feed(edges, [input].into_iter().chain(decision.map(Input::Decision)));
        }
    }
}
