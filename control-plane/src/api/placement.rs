//! The edges' reports, put together: their breakers, and which services sit where.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result,
    http::{Access::Admin, Call, Json, Routes, allow},
};
use tindra_protocol::{
    api::{EdgeBreakers, PlacedService, Placement},
    fleet::EdgeReport,
};
use utoipa_axum::routes;

const MAX_SERVICES: usize = 500;

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Admin, routes!(show)))
}

/// Show each edge's breakers, and the nodes of the busiest services
#[utoipa::path(
    get, path = "/v1/placement",
    responses((status = 200, description = "Done", body = Placement)),
)]
async fn show(call: Call) -> Result<Json<Placement>> {
    Ok(Json(combine(call.control.live_edges())))
}

fn combine(reports: Vec<EdgeReport>) -> Placement {
    let mut breakers = Vec::new();
    let mut totals: BTreeMap<_, (f64, BTreeSet<_>)> = BTreeMap::new();
    for report in reports {
        breakers.push(EdgeBreakers { edge: report.id, nodes: report.breakers });
        for service in report.hot {
            let (rate, nodes) = totals.entry((service.site, service.deploy)).or_default();
            *rate += service.rate;
            nodes.extend(service.nodes);
        }
    }
    let place = |((site, deploy), (rate, nodes))| PlacedService {
        site,
        deploy,
        rate,
        nodes: Vec::from_iter(nodes),
    };
    let mut services: Vec<_> = totals.into_iter().map(place).collect();
    services.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    services.truncate(MAX_SERVICES);
    Placement { breakers, services }
}

#[cfg(test)]
mod tests {
    use tindra_protocol::{api::DeployId, fleet::HotService};

    use super::*;

    fn report(services: &[(&str, f64, &str)]) -> EdgeReport {
        let hot = |&(site, rate, node): &(&str, f64, &str)| HotService {
            site: site.parse().unwrap(),
            deploy: DeployId([0; 6]),
            rate,
            nodes: vec![node.into()],
        };
        EdgeReport { hot: services.iter().map(hot).collect(), ..EdgeReport::default() }
    }

    #[test]
    fn a_service_that_two_edges_send_to_is_listed_once_with_both_their_nodes() {
        let west = report(&[("blog", 3.0, "a"), ("shop", 2.0, "b")]);
        let Placement { services, .. } = combine(vec![west, report(&[("shop", 2.0, "c")])]);
        let lines = services.iter().map(|it| format!("{} {} {:?}", it.site, it.rate, it.nodes));
        assert_eq!(lines.collect::<Vec<_>>(), [r#"shop 4 ["b", "c"]"#, r#"blog 3 ["a"]"#]);
    }

    #[test]
    fn only_the_busiest_services_are_listed() {
        let edge = |number: usize| report(&[(&format!("site-{number}"), number as f64, "a")]);
        let Placement { services, .. } = combine((0..=MAX_SERVICES).map(edge).collect());
        assert_eq!((services.len(), services[MAX_SERVICES - 1].rate), (MAX_SERVICES, 1.0));
    }
}
