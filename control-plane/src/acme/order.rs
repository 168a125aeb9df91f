//! Orders certificates, one at a time, on the replica that holds the lease.

use std::{collections::BTreeMap, time::Duration};

use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use tindra_net::{body::BoxError, error_chain};
use tindra_protocol::api::CertificatePair;
use tokio::time::{sleep, timeout};

use super::{
    Acme, CHALLENGES,
    schedule::{self, Failed, Ledger},
    store,
};
use crate::{Control, Result, clock, text::one_line};

const ACTOR: &str = "acme";
/// For one order, from first to last.
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
/// Between two looks at the store, while the view stays the same and nothing is due.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(crate) async fn renew_for_ever(control: Control) {
    let Some(acme) = &control.config.acme else { return };
    let (mut snapshots, tick) = (control.snapshot.subscribe(), control.config.timing.tick);
    loop {
        snapshots.mark_unchanged();
        let wait = attend(&control, acme).await.unwrap_or_else(|error| {
            tracing::warn!("cannot look after the certificates: {}", error_chain(&error));
            clock::jittered(tick * 32)
        });
        // A new domain makes a new view.
        _ = timeout(wait, snapshots.changed()).await;
        sleep(tick).await;
    }
}

/// Does one thing that is due, and returns how long there will be nothing more.
async fn attend(control: &Control, acme: &Acme) -> Result<Duration> {
    let (ledger, now) = (store::ledger(control).await?, clock::now());
    if let Some(host) = ledger.stale(now) {
        let mut tx = control.store.write().await?;
        store::clear_failures(&mut tx, host).await?;
        if tx
            .certificates()
            .await?
            .get(host)
            .is_some_and(|held| held.from_acme && held.not_after < now)
        {
            store::remove(&mut tx, host).await?;
        }
        control.publish(tx).await?;
    } else if let Some(host) = ledger.due(now) {
        // With no edge to answer the challenge, an order would only count against the authority's rate limit.
        if control.live_edges().is_empty() {
            return Ok(control.config.timing.edge_timeout / 4);
        }
        renew(control, acme, &ledger, host).await?;
    } else {
        let next =
            ledger.hosts.iter().map(|host| Duration::from_millis(ledger.order_at(host) - now));
        return Ok(next.fold(LONGEST_WAIT, Duration::min));
    }
    Ok(Duration::ZERO)
}

async fn renew(control: &Control, acme: &Acme, ledger: &Ledger, host: &str) -> Result<()> {
    // Counted first, so that crashing in the middle cannot make orders come any faster.
    let failures = ledger.failed.get(host).map_or(0, |failed| failed.failures) + 1;
    let pause = clock::millis(clock::jittered(schedule::backoff(acme.retry, failures)));
    let last_error = ledger.failed.get(host).map(|failed| failed.error.clone()).unwrap_or_default();
    let begun = Failed { failures, retry_at: clock::now() + pause, error: last_error };
    store::note_failure(&mut control.store.db().await?, host, &begun).await?;

    let ordered = timeout(ORDER_TIMEOUT, order(control, acme, host)).await;
    let ordered = ordered.unwrap_or_else(|_| Err("the authority did not finish in time".into()));
    let mut tx = control.store.write().await?;
    tx.set_setting(CHALLENGES, &BTreeMap::<String, String>::new()).await?;
    let present = tx.certificates().await?.get(host).map(|held| held.version);
    let saved = match ordered {
        // An operator has uploaded one meanwhile.
        _ if present.is_some() && present != ledger.held.get(host).map(|held| held.version) => {
            return control.publish(tx).await.map(drop);
        }
        Ok(pair) => store::save(control, &mut tx, host, &pair, true).await.map_err(BoxError::from),
        Err(error) => Err(error),
    };
    match saved {
        Ok(()) => {
            tracing::info!("Got a certificate for {host}");
            tx.audit(ACTOR, "certificate.issue", None, host).await?;
        }
        Err(error) => {
            let error = one_line(&error_chain(&*error));
            tracing::warn!("cannot get a certificate for {host}: {error}");
            store::note_failure(
                &mut tx,
                host,
                &Failed { failures, retry_at: clock::now() + pause, error },
            )
            .await?;
        }
    }
    control.publish(tx).await.map(drop)
}

async fn order(control: &Control, acme: &Acme, host: &str) -> Result<CertificatePair, BoxError> {
    let account = account(control, acme).await?;
    let mut order = match account.new_order(&NewOrder::new(&[Identifier::Dns(host.into())])).await {
        Err(instant_acme::Error::Api(problem))
            if problem
                .r#type
                .as_ref()
                .is_some_and(|kind| kind.ends_with(":accountDoesNotExist")) =>
        {
            control.store.db().await?.set_setting(&account_setting(acme), &None::<String>).await?;
            return Err("the authority has forgotten this cluster's account, so the next order makes a new one".into());
        }
        order => order?,
    };

    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status != AuthorizationStatus::Pending {
            continue;
        }
        let challenge = authorization.challenge(ChallengeType::Http01);
        let mut challenge = challenge.ok_or("the authority offers no HTTP-01 challenge")?;
        let answer = challenge.key_authorization().as_str().to_owned();
        let mut tx = control.store.write().await?;
        tx.set_setting(CHALLENGES, &BTreeMap::from([(challenge.token.clone(), answer)])).await?;
        // The authority may ask any edge.
        control.confirm(control.publish(tx).await?, None).await;
        challenge.set_ready().await?;
    }
    if order.poll_ready(&POLLING).await? != OrderStatus::Ready {
        return Err(why_invalid(&mut order).await);
    }
    let key = order.finalize().await?;
    Ok(CertificatePair { chain: order.poll_certificate(&POLLING).await?, key })
}

async fn why_invalid(order: &mut Order) -> BoxError {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        if let Ok(state) = authorization.refresh().await
            && let Some(problem) =
                state.challenges.iter().find_map(|challenge| challenge.error.as_ref())
        {
            return problem.to_string().into();
        }
    }
    "the authority refused the order".into()
}

/// The cluster has one with each authority, made at the first order.
async fn account(control: &Control, acme: &Acme) -> Result<Account, BoxError> {
    let builder = match &acme.root {
        Some(root) => Account::builder_with_root(root)
            .map_err(|error| format!("cannot trust {}: {error}", root.display()))?,
        None => Account::builder()?,
    };
    let name = account_setting(acme);
    let sealed: Option<Option<String>> = control.store.db().await?.setting(&name).await?;
    if let Some(sealed) = sealed.flatten() {
        let credentials = control.keys.open(&name, &sealed)?;
        return Ok(builder.from_credentials(credentials).await?);
    }
    let contact = acme
        .contact
        .as_ref()
        .map(|address| format!("mailto:{}", address.trim().trim_start_matches("mailto:")));
    let contact = contact.as_deref();
    let new = NewAccount {
        contact: contact.as_slice(),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let (account, credentials) = builder.create(&new, acme.directory.clone(), None).await?;
    let mut tx = control.store.write().await?;
    let sealed = control.sealing_key(&mut tx).await?.seal(&name, &credentials);
    tx.set_setting(&name, &sealed).await?;
    tx.commit().await?;
    Ok(account)
}

fn account_setting(acme: &Acme) -> String {
    format!("{}{}", store::ACCOUNT, acme.directory)
}

#[cfg(test)]
mod tests {
    use instant_acme::AccountCredentials;
    use serde_json::Value;

    use super::*;
    use crate::secrets::MasterKey;

    /// Its shape is the ACME library's, which an update could change. Pebble issued this one.
    #[test]
    fn the_first_releases_account_still_opens() {
        let fixture = include_str!("../../../tests/fixtures/formats/acme-account-1.json");
        let fixture: Value = serde_json::from_str(fixture).unwrap();
        let text = |field: &str| fixture[field].as_str().unwrap();
        let name = account_setting(&Acme::new(text("directory")).unwrap());
        assert_eq!(name, text("setting"));
        let key = MasterKey::parse(text("master_key")).unwrap();
        let stored: Value = key.open(&name, text("sealed")).unwrap();
        let account: AccountCredentials = key.open(&name, text("sealed")).unwrap();
        let read = serde_json::to_value(account).unwrap();
        assert!(stored.as_object().unwrap().iter().all(|(field, value)| read[field] == *value));
    }
}
