//! The token with which an instance calls back.
//!
//! It carries all that a callback needs once its request has ended, so the edge keeps nothing for the many
//! requests that never call. Its MAC also covers the service, which the agent vouches for on each callback.

use std::net::{IpAddr, Ipv6Addr};

use aws_lc_rs::{constant_time, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};
use tindra_protocol::{ServiceId, SiteName};

use crate::client::{Client, Host};

const MAC_BYTES: usize = 18;
const SERVICE_BYTES: usize = 32;

pub(crate) struct Claims {
    pub invocation: u64,
    /// In seconds since the Unix epoch.
    pub issued: u64,
    /// The deploy's serial number.
    pub deploy: u64,
    pub depth: u8,
    pub is_confined: bool,
    pub client: Client,
    pub host: Host,
}

pub(crate) struct Signer(hmac::Key);

impl Signer {
    pub(crate) fn new(key: &[u8]) -> Self {
        let own = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), b"callback tokens");
        Self(hmac::Key::new(hmac::HMAC_SHA256, own.as_ref()))
    }

    /// In Base64: the numbers and the address at fixed places, the host, a slash, the site, and the MAC.
    pub(crate) fn sign(&self, claims: &Claims, site: &SiteName, service: &ServiceId) -> String {
        let mut bytes = Vec::with_capacity(256);
        bytes.put_slice(service.digest().as_bytes());
        bytes.put_u64(claims.invocation);
        bytes.put_u64(claims.issued);
        bytes.put_u64(claims.deploy);
        bytes.put_u8(claims.depth);
        bytes.put_u8(claims.is_confined.into());
        bytes.put_u8(claims.client.https.into());
        bytes.put_u128(match claims.client.ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().into(),
            IpAddr::V6(ip) => ip.into(),
        });
        bytes.put_slice(claims.host.as_str().as_bytes());
        bytes.put_u8(b'/');
        bytes.put_slice(site.as_str().as_bytes());
        let mac = hmac::sign(&self.0, &bytes);
        bytes.put_slice(&mac.as_ref()[..MAC_BYTES]);
        BASE64_URL_SAFE_NO_PAD.encode(&bytes[SERVICE_BYTES..])
    }

    /// What a token says, and for which site, if this edge made it for `service`.
    pub(crate) fn verify(&self, token: &str, service: &ServiceId) -> Option<(Claims, String)> {
        let mut bytes = service.digest().as_bytes().to_vec();
        BASE64_URL_SAFE_NO_PAD.decode_vec(token, &mut bytes).ok()?;
        let (signed, given) = bytes.split_last_chunk::<MAC_BYTES>()?;
        let mac = hmac::sign(&self.0, signed);
        constant_time::verify_slices_are_equal(given, &mac.as_ref()[..MAC_BYTES]).ok()?;

        let mut rest = signed.get(SERVICE_BYTES..)?;
        let mut number = || rest.try_get_u64().ok();
        let (invocation, issued, deploy) = (number()?, number()?, number()?);
        let mut byte = || rest.try_get_u8().ok();
        let (depth, is_confined, https) = (byte()?, byte()? == 1, byte()? == 1);
        let ip = Ipv6Addr::from(rest.try_get_u128().ok()?).to_canonical();
        let (host, site) = str::from_utf8(rest).ok()?.split_once('/')?;
        let (client, host) = (Client { ip, https }, Host::parse(&host.parse().ok()?)?);
        Some((Claims { invocation, issued, deploy, depth, is_confined, client, host }, site.into()))
    }
}

#[cfg(test)]
mod tests {
    use tindra_protocol::Digest;

    use super::*;

    #[test]
    fn a_token_is_good_only_as_it_was_made() {
        let service = |name| Digest::of(name).to_string().parse::<ServiceId>().unwrap();
        let client = Client { ip: "2001:db8::1".parse().unwrap(), https: true };
        let host = Host::parse(&"[::1]:80".parse().unwrap()).unwrap();
        let claims = Claims {
            invocation: 77,
            issued: 1000,
            deploy: 5,
            depth: 2,
            is_confined: true,
            client,
            host,
        };
        let signer = Signer::new(b"key");
        let token = signer.sign(&claims, &"blog".parse().unwrap(), &service("a"));

        let (read, site) = signer.verify(&token, &service("a")).unwrap();
        assert_eq!((read.invocation, read.issued, read.deploy, read.depth), (77, 1000, 5, 2));
        assert_eq!((read.client, read.host.as_str(), &*site), (client, "[::1]:80", "blog"));

        assert!(signer.verify(&token, &service("b")).is_none());
        assert!(Signer::new(b"other").verify(&token, &service("a")).is_none());
        for index in 0..token.len() {
            let mut forged = token.clone();
            forged
                .replace_range(index..=index, if &token[index..=index] == "3" { "4" } else { "3" });
            assert!(signer.verify(&forged, &service("a")).is_none(), "{forged}");
            assert!(signer.verify(&token[..index], &service("a")).is_none());
        }
    }
}
