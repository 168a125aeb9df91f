//! Real replicas, called over real sockets.

mod authorisation;
mod data;
mod deploys;
mod fleets;
mod members;
mod openapi;
#[allow(dead_code)]
#[path = "../../../tests/e2e/harness/postgres.rs"]
mod postgres;
mod purges;
mod rig;
mod rotations;
#[path = "../../../tests/e2e/harness/s3.rs"]
mod s3;
mod sites;
#[path = "../../../tests/skip.rs"]
mod skip;
mod store;
mod telemetry;

use std::time::{Duration, Instant};

use rig::Backend;
use skip::skip;

/// How long anything may take. Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(120);

/// Runs each case on SQLite and a folder, and all of them again on PostgreSQL and S3.
macro_rules! suite {
    ($($module:ident::$case:ident,)+) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $case() {
                super::$module::$case(super::Backend::local()).await;
            }
        )+}

        #[test]
        fn the_same_suite_passes_on_postgresql_and_s3() {
            let Some(postgres) = postgres::Postgres::start() else { return };
            let Some(s3) = s3::S3Server::start() else { return };
            s3.create_bucket(rig::BUCKET);
            let mut number = 0;
            $(
                number += 1;
                println!("{}", stringify!($case));
                let backend = Backend::shared(&postgres, &s3, &format!("case{number}"));
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on($module::$case(backend));
            )+
        }
    };
}

suite! {
    authorisation::every_route_admits_only_those_that_its_case_names,
    authorisation::tokens_are_hashed_and_end_when_revoked_or_expired,
    authorisation::a_sites_admin_manages_only_tokens_within_their_own,
    authorisation::a_follower_gets_nothing_once_its_token_is_revoked,
    rotations::a_master_key_waits_for_every_replica_and_leaves_nothing_under_the_old_one,
    data::pages_hold_each_key_once_in_the_order_of_their_bytes,
    data::writes_wait_for_no_deploy_and_what_they_replace_is_collected,
    deploys::a_deploy_uploads_only_what_is_missing_and_never_changes,
    deploys::the_server_checks_each_digest_and_size_itself,
    deploys::a_site_cannot_claim_anothers_file_by_its_digest,
    deploys::each_rollback_goes_one_publication_further_back,
    deploys::publishing_waits_for_the_functions_to_load_and_the_edge_to_confirm,
    deploys::retention_collects_old_deploys_and_only_their_own_files,
    fleets::a_rollout_needs_every_recent_edge_and_outlives_its_replica,
    fleets::a_certificate_reaches_edges_by_its_version_and_a_bad_one_changes_nothing,
    members::a_certificate_says_what_the_token_allows_and_can_be_renewed,
    members::a_node_enters_the_view_with_its_images_and_leaves_it_when_silent,
    members::a_node_that_keeps_failing_stays_out_until_it_is_admitted,
    members::polls_and_heartbeats_read_nothing_from_the_database,
    members::a_shift_needs_a_region_with_a_node,
    purges::an_edge_reads_what_it_missed_on_any_replica_but_not_its_own,
    purges::an_edge_that_is_behind_the_whole_log_purges_everything,
    sites::variables_are_sealed_and_a_change_renames_them,
    sites::a_domain_has_one_owner_and_one_spelling,
    sites::a_deleted_site_leaves_nothing_to_its_namesake,
    sites::the_audit_log_has_each_change_and_no_secret,
    store::replicas_that_start_together_share_one_cluster,
    store::one_replica_leads_until_it_stops,
    store::a_wrong_key_or_a_newer_schema_stops_the_start,
    telemetry::lines_are_found_by_each_filter_and_only_by_their_owner,
    telemetry::a_follower_hears_each_line_once_whichever_replica_stores_it,
    telemetry::a_flood_evicts_only_its_own_sites_lines,
    telemetry::a_deleted_site_takes_its_lines_and_counts_with_it,
    telemetry::counts_add_up_by_minute_and_hour_and_expire,
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + DEADLINE;
    while !holds() {
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let give_up = Instant::now() + DEADLINE;
    while !holds().await {
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
