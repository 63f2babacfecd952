//! Calls that are posted to the monitor.

use monitor_common::records::Header;

use super::{
    watch::{Edges, Watch},
    watched::Watched,
};
use crate::{
    calls::{self, Posted},
    control::door::{Post, Reply},
    model::{Input, ProcessId, Via},
};

impl Watched {
    /// Whether the sender is believed. Only by telling of calls does one become a harness, or raise an alert.
    fn hears(&mut self, edges: &mut Edges, by: ProcessId, via: Via, body: Option<&[u8]>) -> bool {
        let sender = self.flow.engine.believes(by, via);
        if sender.is_none_or(|it| it.is_new) && !calls::may_hold_calls(via, body) {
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

    /// With no `sender`, a token has vouched for it. The engine has the calls when this returns.
    pub fn receive<S>(
        &mut self,
        edges: &mut Edges,
        post: &Post<S>,
        sender: Option<ProcessId>,
    ) -> Reply {
        let Some(via) = calls::via(&post.route) else {
            return Reply::text(404, "there is no such route");
        };
        // Its log may name the same call, and has the better id.
        self.poll_calls(edges);
        if sender.is_some_and(|by| !self.hears(edges, by, via, post.body.as_deref())) {
            return Reply::text(403, "only the harness may announce calls");
        }
        let Some(body) = &post.body else { return Reply::go_on() };
        let posted = Posted {
            route: &post.route,
            content_type: post.content_type(),
            body,
            now: edges.clock.now(),
        };
        match self.calls.receive(&posted) {
            Ok(received) => {
                self.feed_posted(edges, received.inputs);
                Reply { status: 200, content_type: received.content_type, body: received.reply }
            }
            Err(refusal) => Reply::text(refusal.status, &refusal.problem),
        }
    }

    fn poll_calls(&mut self, edges: &mut Edges) {
        // No lookup is due by the beginning of time.
        self.digest(edges, crate::model::Time::default());
    }
}

impl Watch {
    pub fn answer_door(&mut self) {
        let posts: Vec<Post<Header>> = self.door.take();
        // Read now, so that catching up also clears the logs' records to be fed.
        for post in &posts {
            if let Some(sandbox) = self.sandboxes.get_mut(&post.sender.sandbox) {
                sandbox.poll_calls(&mut self.edges);
            }
        }
        // The sender's exec is on the ring by now.
        self.catch_up();
        for post in posts {
            let Header { sandbox, process, .. } = post.sender;
            let reply = match self.sandboxes.get_mut(&sandbox) {
                Some(sandbox) => sandbox.receive(&mut self.edges, &post, Some(ProcessId(process))),
                None => Reply::text(503, "the sandbox is not watched"),
            };
            post.answer(reply);
        }
    }
}
