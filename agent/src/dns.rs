//! The node's resolver. Hickory caches answers for their TTL, caches absences, and falls back to TCP. This
//! adds merged lookups and stale answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_resolver::{
    lookup::Lookup,
    net::NetError,
    proto::{
        op::{Message, MessageType, OpCode, ResponseCode},
        rr::{Name, RecordType},
    },
};
use moka::sync::Cache;
use tindra_net::Egress;

use crate::single_flight::SingleFlight;

/// How long past its TTL an answer may be given, while upstream fails.
const MAX_STALENESS: Duration = Duration::from_secs(300);
const STALE_TTL_SECONDS: u32 = 5;
const MAX_STALE_ANSWERS: u64 = 16 * 1024;

type Question = (Name, RecordType);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Udp,
    Tcp,
}

pub(crate) struct Dns {
    egress: Arc<Egress>,
    /// Inside an instance every connection seems to succeed, so a client would never fall back to IPv4.
    hide_ipv6: bool,
    lookups: SingleFlight<Question, Result<Lookup, NetError>>,
    last_good: Cache<Question, Lookup>,
}

impl Dns {
    pub(crate) fn new(egress: Arc<Egress>, hide_ipv6: bool) -> Self {
        Self {
            egress,
            hide_ipv6,
            lookups: SingleFlight::default(),
            last_good: Cache::new(MAX_STALE_ANSWERS),
        }
    }

    /// The reply to `query`, and a word for how it went. `None` if it is not DNS.
    pub(crate) async fn answer(
        &self,
        query: &[u8],
        transport: Transport,
        within_quota: bool,
    ) -> Option<(Vec<u8>, &'static str)> {
        let query = Message::from_vec(query).ok()?;
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata.recursion_desired = query.metadata.recursion_desired;
        reply.metadata.recursion_available = true;

        let is_query = query.metadata.message_type == MessageType::Query
            && query.metadata.op_code == OpCode::Query;
        let (code, outcome) = match query.queries.as_slice() {
            _ if !within_quota => (ResponseCode::Refused, "over_quota"),
            [asked] if is_query => {
                self.resolve((asked.name.clone(), asked.query_type), &mut reply).await
            }
            _ => (ResponseCode::NotImp, "malformed"),
        };
        reply.metadata.response_code = code;
        let room = usize::from(query.max_payload());
        reply.queries = query.queries;
        let mut bytes = reply.to_vec().ok()?;
        // The flag makes the client ask again over TCP.
        if transport == Transport::Udp && bytes.len() > room {
            reply.answers.clear();
            reply.metadata.truncation = true;
            bytes = reply.to_vec().ok()?;
        }
        Some((bytes, outcome))
    }

    async fn resolve(
        &self,
        question: Question,
        reply: &mut Message,
    ) -> (ResponseCode, &'static str) {
        if self.hide_ipv6 && question.1 == RecordType::AAAA {
            return (ResponseCode::NoError, "absent");
        }
        let (egress, (name, kind)) = (self.egress.clone(), question.clone());
        let lookup = async move { egress.resolver().lookup(name, kind).await };
        match self.lookups.join(question.clone(), lookup).await {
            Ok(found) => {
                reply.answers = found.answers().to_vec();
                self.last_good.insert(question, found);
                (ResponseCode::NoError, "answered")
            }
            Err(error) if error.is_no_records_found() => {
                self.last_good.invalidate(&question);
                (
                    if error.is_nx_domain() {
                        ResponseCode::NXDomain
                    } else {
                        ResponseCode::NoError
                    },
                    "absent",
                )
            }
            Err(_) => match self.last_good.get(&question) {
                Some(stale) if Instant::now() < stale.valid_until() + MAX_STALENESS => {
                    reply.answers = stale.answers().to_vec();
                    reply.answers.iter_mut().for_each(|record| record.ttl = STALE_TTL_SECONDS);
                    (ResponseCode::NoError, "stale")
                }
                _ => (ResponseCode::ServFail, "failed"),
            },
        }
    }
}
