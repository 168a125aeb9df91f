//! What nodes of earlier releases send. Each `fixtures/formats/messages-N.json` has one of every kind.

use std::fs;

use http::Response;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tindra_net::{body, serve_link};
use tindra_protocol::{
    MachineSpec, Variables,
    api::{CertificatePair, EdgeInquiry, Explanation, Problem, PurgeExchange, PurgeNews},
    fleet::{Heartbeat, HeartbeatReply, Issued, Join, Load, Poll, Renew, Shipment, WholeView},
    guest::{Order, Relay, Report},
    manifest::Manifest,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::fixtures_of;

/// A later release may add fields, and may not drop or change one.
pub(super) fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[track_caller]
fn survives<T: Serialize + DeserializeOwned>(old: &Value) {
    let new = serde_json::to_value(serde_json::from_value::<T>(old.clone()).unwrap()).unwrap();
    assert!(covers(&new, old), "{old}\nbecame\n{new}");
}

#[test]
fn each_releases_messages_are_read_and_written_back_whole() {
    for fixture in fixtures_of("messages") {
        let old: Value = serde_json::from_slice(&fs::read(fixture).unwrap()).unwrap();
        survives::<Join>(&old["join"]);
        survives::<Issued>(&old["issued"]);
        survives::<Heartbeat>(&old["heartbeat"]);
        survives::<HeartbeatReply>(&old["heartbeat_reply"]);
        survives::<Poll>(&old["poll"]);
        survives::<WholeView>(&old["view"]);
        survives::<Shipment>(&old["shipment"]);
        survives::<Load>(&old["load"]);
        survives::<Renew>(&old["renew"]);
        survives::<Problem>(&old["problem"]);
        survives::<Variables>(&old["variables"]);
        survives::<CertificatePair>(&old["certificate"]);
        survives::<PurgeExchange>(&old["purge_exchange"]);
        survives::<PurgeNews>(&old["purge_news"]);
        survives::<EdgeInquiry>(&old["inquiry"]);
        survives::<Explanation>(&old["explanation"]);
        survives::<Vec<Order>>(&old["orders"]);
        survives::<Vec<Report>>(&old["reports"]);
        survives::<Vec<Relay>>(&old["relays"]);
        survives::<Manifest>(&old["manifest"]);
        let spec = old["spec"].as_str().unwrap();
        assert_eq!(spec.parse::<MachineSpec>().unwrap().to_string(), spec);
    }
}

#[test]
fn the_first_link_format_is_answered_byte_for_byte() {
    const REQUEST: &[u8] = b"\0tindra link 1\n\
        \x1d\0\0\0\x01\x07\0\0\0\x03\0\0\0PUT\x02\0\0\0/a\x01\0\0\0\x01\0\0\0k\x01\0\0\0vhi";
    const RESPONSE: &[u8] = b"\x0e\0\0\0\x04\x07\0\0\0\xc8\0\x0b\0\0\0\0\0\0\0\0\0\0\0\
        \x0b\0\0\0\x05\x07\0\0\0PUT /a v hi\
        \0\0\0\0\x06\x07\0\0\0";
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (mut edge, agent) = duplex(1024);
    runtime.spawn(serve_link(agent, |request| async move {
        let (head, sent) = request.into_parts();
        let (value, sent) = (head.headers["k"].to_str().unwrap(), body::collect(sent, 16).await);
        let sent = String::from_utf8(sent.unwrap().into()).unwrap();
        Response::new(body::full(format!("{} {} {value} {sent}", head.method, head.uri)))
    }));
    let mut answer = [0; RESPONSE.len()];
    runtime.block_on(async {
        edge.write_all(REQUEST).await.unwrap();
        let read = edge.read_exact(&mut answer);
        tokio::time::timeout(crate::harness::deadline(), read).await.unwrap().unwrap();
    });
    assert_eq!(answer, RESPONSE);
}
