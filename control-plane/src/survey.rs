//! Looks over every site once, as a replica starts, and names those that cannot be served as their owners expect.

use tindra_net::error_chain;

use crate::{Control, Error, Result, store::SiteRow};

const PAGE: u64 = 500;

pub(crate) async fn run(control: Control) {
    if let Err(error) = look_over(&control).await {
        tracing::warn!("cannot look over the sites: {}", error_chain(&error));
    }
}

async fn look_over(control: &Control) -> Result<()> {
    let domain = &control.config.sites.domain;
    let clashes = control.store.db().await?.hosts_taken_by_domains(domain).await?;
    for (site, owner) in clashes {
        tracing::warn!(
            "{site}.{domain} is a domain of the site {owner}, which keeps it, so the site {site} is not \
             served there: remove that domain, or give {site} one of its own"
        );
    }
    let mut after = String::new();
    loop {
        let page = control.store.db().await?.site_page(&after, PAGE).await?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        after.clone_from(last);
        for (name, site) in page {
            let check = |site: SiteRow| site.check_secrets(&control.keys);
            if let Err(Error::Broken(cause)) = site.and_then(check) {
                tracing::error!(site = name, "{cause}");
            }
        }
    }
}
