//! The token with which an instance calls back.
//!
//! It carries all that a callback needs once its request has ended, so the edge keeps nothing for the many
//! requests that never call. Its MAC also covers the service, which the agent vouches for on each callback.

use std::fmt::Write;

use aws_lc_rs::{constant_time, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use tindra_protocol::{ServiceId, SiteName};

use crate::client::{Client, Host};

const MAC_BYTES: usize = 18;

pub(crate) struct Claims {
    pub flight: u64,
    /// In seconds since the Unix epoch.
    pub issued: u64,
    /// The deploy's serial number.
    pub deploy: u64,
    pub depth: u8,
    pub client: Client,
    pub host: Host,
}

pub(crate) struct Signer(hmac::Key);

impl Signer {
    pub(super) fn new(cluster_key: &[u8]) -> Self {
        let own = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, cluster_key), b"callback tokens");
        Self(hmac::Key::new(hmac::HMAC_SHA256, own.as_ref()))
    }

    pub(super) fn sign(&self, claims: &Claims, site: &SiteName, service: &ServiceId) -> String {
        let Claims { flight, issued, deploy, depth, client: Client { ip, https }, host } = claims;
        let (https, host) = (u8::from(*https), host.as_str());
        let mut token = String::with_capacity(160);
        _ = write!(token, "{flight:x}/{issued:x}/{deploy:x}/{depth}/{ip}/{https}/{host}/{site}/");
        let mac = self.mac(&token, service);
        BASE64_URL_SAFE_NO_PAD.encode_string(&mac.as_ref()[..MAC_BYTES], &mut token);
        token
    }

    /// What a token says, and for which site, if this edge made it for `service`.
    pub(crate) fn verify<'t>(
        &self,
        token: &'t str,
        service: &ServiceId,
    ) -> Option<(Claims, &'t str)> {
        let (text, given) = token.split_at(token.rfind('/')? + 1);
        let given = BASE64_URL_SAFE_NO_PAD.decode(given).ok()?;
        constant_time::verify_slices_are_equal(
            &given,
            &self.mac(text, service).as_ref()[..MAC_BYTES],
        )
        .ok()?;
        let mut fields = text.split('/');
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let claims = Claims {
            flight: number()?,
            issued: number()?,
            deploy: number()?,
            depth: fields.next()?.parse().ok()?,
            client: Client { ip: fields.next()?.parse().ok()?, https: fields.next()? == "1" },
            host: Host::parse(&fields.next()?.parse().ok()?)?,
        };
        Some((claims, fields.next()?))
    }

    fn mac(&self, text: &str, service: &ServiceId) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0);
        context.update(service.digest().as_bytes());
        context.update(text.as_bytes());
        context.sign()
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
        let claims = Claims { flight: 77, issued: 1000, deploy: 5, depth: 2, client, host };
        let signer = Signer::new(b"key");
        let token = signer.sign(&claims, &"blog".parse().unwrap(), &service("a"));

        let (read, site) = signer.verify(&token, &service("a")).unwrap();
        assert_eq!((read.flight, read.issued, read.deploy, read.depth), (77, 1000, 5, 2));
        assert_eq!((read.client, read.host.as_str(), site), (client, "[::1]:80", "blog"));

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
