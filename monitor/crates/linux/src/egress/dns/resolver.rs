//! Forwards or refuses one query, and reports it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::RecordType,
};
use monitor_common::{
    maps::{Asker, AskerKey},
    records::Header,
};
use sandwatch_core::{
    model::{Dns, Verdict},
    policy::{Mode, Policy, Resolved, is_private},
};
use tokio::time::{Instant, sleep};

use super::{
    ProxyState, Tenant,
    config::{Config, Denial},
    message::{self, Request},
    recheck::Recheck,
    upstream::Exchange,
};
use crate::{
    egress::{Transport, lock, names::now, netns::Net, rights},
    kernel::{address_of, words_of},
};

const MAX_REPORTED_ADDRS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(2);

/// The answer to send, and the lookup to report.
type Handled = (Option<Vec<u8>>, Option<Dns>);

/// Serves one network namespace.
pub struct Resolver {
    pub shared: Arc<ProxyState>,
    /// The namespace's cookie.
    pub netns: u64,
    pub net: Net,
    /// False where the sandbox runs the network: it could pose as any resolver there, and so grant itself
    /// any address.
    pub is_trusted: bool,
}

impl Resolver {
    /// None if `peer` is no sandbox's.
    pub fn asker(&self, transport: Transport, peer: SocketAddr) -> Option<Asker> {
        let (addr, port, protocol) = (words_of(peer.ip()), peer.port().into(), transport as u32);
        self.shared.maps.askers.get(AskerKey { netns: self.netns, addr, port, protocol })
    }

    pub async fn resolve(
        &self,
        tenant: &Tenant,
        servers: &[SocketAddr],
        question: &Query,
    ) -> Result<Message, String> {
        let ask = async |with_edns| {
            let query = message::rebuild(question, with_edns).to_vec();
            let query = query.map_err(|error| format!("can't forward the query: {error}"))?;
            let answer = tenant.upstream.ask(&self.net, servers, &query, Exchange::Checked).await?;
            Message::from_vec(&answer)
                .map_err(|error| format!("can't read the resolver's answer: {error}"))
        };
        match ask(true).await? {
            // That is how a resolver says that it predates EDNS.
            answer if answer.response_code == ResponseCode::FormErr => ask(false).await,
            answer => Ok(answer),
        }
    }

    /// Waits for the sandbox to be admitted, since a new one can ask before the monitor has read its first records.
    pub async fn client(self: &Arc<Self>, transport: Transport, asker: Asker) -> Option<Client> {
        let header = asker.header;
        let find = || lock(&self.shared.tenants).get(&header.sandbox).cloned();
        let deadline = Instant::now() + TIMEOUT;
        while !find().is_some_and(|tenant| tenant.has_started()) && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
        let (tenant, addr) = (find()?, address_of(asker.resolver));
        let config = tenant.config(self.netns, header.pid);
        // The hooks can't see a link-local address's scope.
        let configured = config.servers.iter().find(|server| server.ip() == addr);
        let server = configured.copied().unwrap_or(SocketAddr::new(addr, 53));
        Some(Client { resolver: Arc::clone(self), header, server, transport, tenant, config })
    }
}

/// A socket of the sandbox that sent a query.
#[derive(Clone)]
pub struct Client {
    resolver: Arc<Resolver>,
    header: Header,
    /// The resolver that the query was addressed to.
    server: SocketAddr,
    transport: Transport,
    pub tenant: Arc<Tenant>,
    config: Arc<Config>,
}

impl Client {
    fn describe(&self, question: &Query) -> Dns {
        let domain = message::text(&question.name);
        let is_reverse = question.query_type == RecordType::PTR
            && [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| domain.ends_with(zone));
        let incidental = is_reverse || self.config.is_own_name(&domain);
        Dns {
            domain,
            verdict: Verdict::Allowed,
            addrs: Vec::new(),
            incidental,
            private: false,
            error: None,
        }
    }

    fn strip_search_suffix(&self, dns: &mut Dns, policy: &Policy) {
        match self.config.denial(&dns.domain, |base| self.may_ask(base, policy)) {
            Denial::Incidental => dns.incidental = true,
            Denial::Of(name) => dns.domain = name.to_owned(),
        }
    }

    fn may_ask(&self, name: &str, policy: &Policy) -> bool {
        let lists = self.tenant.names().leased.get(&self.header.lineage).copied().unwrap_or(0);
        rights(self.header.process, self.header.lineage, lists)
            .into_iter()
            .any(|who| policy.allows_name(name, who))
    }

    pub async fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (answer, dns) = match self.tenant.policy() {
            Some(policy) if policy.mode() == Mode::Enforce => {
                self.enforce(&Request::parse(query)?, &policy).await
            }
            policy => self.relay(query, policy.as_deref()).await,
        };
        if let Some(dns) = dns {
            self.resolver.shared.report(self.header, dns);
        }
        answer
    }

    async fn enforce(&self, request: &Request, policy: &Policy) -> Handled {
        let question = match request.plain_question() {
            Ok(question) => question,
            Err(code) => {
                let dns = request.first_question().map(|question| Dns {
                    verdict: Verdict::Denied,
                    error: Some("only a query with one question of class IN is forwarded".into()),
                    ..self.describe(question)
                });
                return (request.refuse(code), dns);
            }
        };
        let mut dns = self.describe(question);
        if !self.may_ask(&dns.domain, policy) {
            dns.verdict = Verdict::Denied;
            self.strip_search_suffix(&mut dns, policy);
            return (request.refuse(ResponseCode::NXDomain), Some(dns));
        }
        let servers = match policy.dns_upstream.as_slice() {
            [] => &self.config.servers,
            servers => servers,
        };
        let answer =
            self.resolver.resolve(&self.tenant, servers, question).await.and_then(|mut answer| {
                // These offer HTTP/3, and a key with which a client encrypts its server name. Neither could be checked.
                answer
                    .answers
                    .retain(|it| !matches!(it.record_type(), RecordType::HTTPS | RecordType::SVCB));
                let noted = self.note(question, &answer, servers, &mut dns);
                noted.inspect_err(|_| dns.verdict = Verdict::Denied).map(|()| answer)
            });
        let reply = match answer {
            Ok(answer) => request.reply(answer, self.transport),
            Err(error) => {
                dns.error = Some(error);
                None
            }
        };
        (reply.or_else(|| request.refuse(ResponseCode::ServFail)), Some(dns))
    }

    /// With nothing to enforce, the query and its answer pass unchanged.
    async fn relay(&self, query: &[u8], policy: Option<&Policy>) -> Handled {
        let servers = match policy.map(|it| it.dns_upstream.as_slice()) {
            None | Some([]) => std::slice::from_ref(&self.server),
            Some(servers) => servers,
        };
        let how = Exchange::Verbatim(self.transport);
        let answer = self.tenant.upstream.ask(&self.resolver.net, servers, query, how).await;
        let request = Request::parse(query);
        let dns = request.as_ref().and_then(Request::first_question).map(|question| {
            let mut dns = self.describe(question);
            dns.error = answer.as_ref().err().cloned();
            if let Ok(bytes) = &answer
                && message::answers(query, bytes)
                && let Ok(answer) = Message::from_vec(bytes)
                && let Err(error) = self.note(question, &answer, servers, &mut dns)
            {
                (dns.verdict, dns.error) = (Verdict::WouldDeny, Some(error));
            }
            if let Some(policy) = policy
                && !self.may_ask(&dns.domain, policy)
            {
                dns.verdict = Verdict::WouldDeny;
                // A search form that has addresses is the name that was meant.
                if dns.addrs.is_empty() {
                    self.strip_search_suffix(&mut dns, policy);
                }
            }
            dns
        });
        (answer.ok().or_else(|| request?.refuse(ResponseCode::ServFail)), dns)
    }

    /// Remembers an answer's addresses, and grants those that the policy allows.
    fn note(
        &self,
        question: &Query,
        answer: &Message,
        servers: &[SocketAddr],
        dns: &mut Dns,
    ) -> Result<(), String> {
        let found = message::addresses(answer, &question.name);
        dns.addrs = found.iter().take(MAX_REPORTED_ADDRS).map(|(a, _)| a.to_string()).collect();
        if !self.resolver.is_trusted && !self.tenant.is_at_home(self.resolver.netns) {
            return Ok(());
        }
        let Header { process, lineage, .. } = self.header;
        let mut names = self.tenant.names();
        dns.private = names.resolved(&dns.domain) == Resolved::Locally
            && found.iter().any(|it| is_private(it.0));
        names
            .learn(&dns.domain, &found, (process, lineage), now())
            .map_err(|error| format!("{error:#}"))?;
        drop(names);
        for (addr, _) in found.iter().filter(|(addr, _)| is_private(*addr)) {
            let (resolver, tenant) = (Arc::downgrade(&self.resolver), Arc::downgrade(&self.tenant));
            let (servers, question, addr) =
                (servers.to_vec(), question.clone(), addr.to_canonical());
            Recheck { resolver, tenant, servers, question, addr }
                .start(&self.resolver, &self.tenant);
        }
        Ok(())
    }
}
