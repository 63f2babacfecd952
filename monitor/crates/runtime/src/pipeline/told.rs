//! Calls that are posted to the monitor.

use monitor_common::records::Header;
use sandwatch_core::model::{Input, ProcessId, Via};
use sandwatch_harness::Posted;

use super::{
    permits::{self, Answer},
    watch::{Edges, Watch},
    watched::Watched,
};
use crate::control::door::{Post, Reply};

impl Watched {
    /// Whether the sender is believed. Only by telling of calls does one become a harness, or raise an alert.
    fn hears(&mut self, edges: &mut Edges, by: ProcessId, via: Via, body: Option<&[u8]>) -> bool {
        let sender = self.flow.engine.believes(by, via);
        if sender.is_none_or(|it| it.is_new) && !sandwatch_harness::may_hold_calls(via, body) {
            return sender.is_some();
        }
        if let Some(harness) = sender.filter(|it| it.is_new).and_then(|it| it.harness)
            && let Some(process) = edges.maps.process_by_id(harness.0)
            && let Err(error) = edges.maps.mark_harness(process)
        {
            tracing::debug!("can't mark a harness: {error:#}");
        }
        self.feed(edges, [Input::Told { time: edges.clock.now(), by, via }]);
        sender.is_some()
    }

    /// The engine has the calls when this returns. The error is any reply but the decisions on them.
    fn receive(
        &mut self,
        edges: &mut Edges,
        post: &Post<Header>,
    ) -> Result<permits::Shared, Reply> {
        let via = sandwatch_harness::via(&post.route)
            .ok_or_else(|| Reply::text(404, "there is no such route"))?;
        if !self.hears(edges, ProcessId(post.sender.process), via, post.body.as_deref()) {
            return Err(Reply::text(403, "only the harness may announce calls"));
        }
        let posted = Posted {
            route: &post.route,
            content_type: post.content_type(),
            body: post.body.as_ref().ok_or_else(Reply::go_on)?,
            now: edges.clock.now(),
        };
        self.calls.steps = edges.clock.steps();
        let received =
            self.calls.receive(&posted).map_err(|it| Reply::text(it.status, &it.problem))?;
        if via == Via::Otlp {
            self.feed(edges, received.inputs);
            return Err(Reply {
                status: 200,
                content_type: received.content_type,
                body: received.reply,
            });
        }
        let answer = Answer::new(via);
        self.feed_posted(edges, &posted, received.inputs, &answer, post.has_user());
        Ok(answer)
    }

    fn poll_calls(&mut self, edges: &mut Edges) {
        // No lookup is due by the beginning of time.
        self.digest(edges, sandwatch_core::model::Time::default());
    }
}

impl Watch {
    pub fn answer_door(&mut self) {
        let posts: Vec<Post<Header>> = self.door.take();
        // A log may name the same call, and has the better id. Catching up clears its records to be fed.
        for post in &posts {
            if let Some(sandbox) = self.sandboxes.get_mut(post.sender.sandbox) {
                sandbox.poll_calls(&mut self.edges);
            }
        }
        // The sender's exec is on the ring by now.
        self.catch_up();
        for post in posts {
            let answer = match self.sandboxes.get_mut(post.sender.sandbox) {
                Some(sandbox) => sandbox.receive(&mut self.edges, &post),
                None => Err(Reply::text(503, "the sandbox is not watched")),
            };
            permits::send(answer, post.into_caller());
        }
    }
}
