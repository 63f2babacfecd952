//! Calls that a harness outside the sandboxes posts to the daemon.

use std::collections::BTreeSet;

use sandwatch_core::model::Via;
use sandwatch_harness::{Posted, Refusal};
use sandwatch_linux::{egress, kernel::Key};

use super::{
    permits::{self, Answer},
    watch::Watch,
};
use crate::control::{door::Reply, remote::Post};

fn refusal(status: u16, problem: &str) -> Refusal {
    Refusal { status, problem: problem.into() }
}

impl Watch {
    pub fn answer_posts(&mut self, posts: Vec<Post>) {
        // A sandbox may have only just been made, and a result must come after its call's effects.
        self.catch_up();
        for post in posts {
            let answer = Answer::new(Via::Remote);
            let reply = self.take_post(&post, &answer);
            let reply = reply.unwrap_or_else(|it| Some(Reply::text(it.status, &it.problem)));
            permits::send(reply.map_or(Ok(answer), Err), post.into_caller());
        }
    }

    /// Gives no reply where `answer` is that.
    fn take_post(
        &mut self,
        post: &Post,
        answer: &permits::Shared,
    ) -> Result<Option<Reply>, Refusal> {
        let cgroups: Vec<_> = self.sandboxes.values().map(|it| it.cgroup.as_path()).collect();
        if let Some((local, peer)) = post.new_ends
            && egress::comes_from(&cgroups, local, peer)
        {
            tracing::warn!(
                "a sandbox has the token of [calls] and used it, from {peer}; replace it"
            );
            return Err(refusal(403, "a process inside a sandbox may not post here"));
        }
        let header = post.sandbox.as_deref();
        match sandwatch_harness::via(&post.route) {
            Some(Via::Remote) => {
                let groups = sandwatch_harness::by_sandbox(&post.body, header)?;
                let mut found = Vec::new();
                for group in &groups {
                    let key = self.addressee(&group.sandbox).map_err(|it| Refusal {
                        problem: format!("line {}: {}", group.line, it.problem),
                        ..it
                    })?;
                    found.push((key, &group.body));
                }
                if found.iter().map(|(key, _)| key).collect::<BTreeSet<_>>().len() < found.len() {
                    // Its records would be taken out of order.
                    return Err(refusal(400, "name a sandbox in one way throughout a request"));
                }
                let none = Err(refusal(400, "the body holds no record"));
                let mut answers =
                    found.into_iter().map(|(key, body)| self.hand(key, post, body, answer));
                answers.try_fold(none, |_, reply| reply.map(Ok))?
            }
            Some(Via::Otlp) => {
                let unnamed = || refusal(400, "name the sandbox in the header Sandwatch-Sandbox");
                self.hand(self.addressee(header.ok_or_else(unnamed)?)?, post, &post.body, answer)
            }
            _ => Err(refusal(404, "there is no such route")),
        }
    }

    fn addressee(&self, name: &str) -> Result<Key, Refusal> {
        let named = self.sandboxes.values().filter(|it| it.info().is_called(name));
        let mut named: Vec<_> = named.collect();
        if named.len() > 1 {
            // The end of one may be on its way when the next of its name begins.
            named.retain(|it| it.exists());
        }
        match named[..] {
            [] => Err(refusal(404, "no sandbox has that name or id")),
            [it] if it.takes_posts => Ok(it.key),
            [_] => Err(refusal(403, "that sandbox's selector lacks `posted_calls = true`")),
            _ => Err(refusal(409, "several sandboxes have that name; give an id")),
        }
    }

    fn hand(
        &mut self,
        key: Key,
        post: &Post,
        body: &[u8],
        answer: &permits::Shared,
    ) -> Result<Option<Reply>, Refusal> {
        let Self { edges, sandboxes, .. } = self;
        let sandbox = sandboxes.get_mut(key).ok_or_else(|| refusal(404, "the sandbox has gone"))?;
        let (route, content_type) = (&*post.route, &*post.content_type);
        let posted = Posted { route, content_type, body, now: edges.clock.now() };
        sandbox.calls.steps = edges.clock.steps();
        let received = sandbox.calls.receive(&posted)?;
        if sandwatch_harness::via(route) == Some(Via::Remote) {
            sandbox.feed_posted(edges, &posted, received.inputs, answer, false);
            return Ok(None);
        }
        sandbox.feed(edges, received.inputs);
        Ok(Some(Reply { status: 200, content_type: received.content_type, body: received.reply }))
    }
}
