//! Serverless functions that no visitor waits for: background and scheduled ones.

use std::{collections::HashSet, thread::sleep, time::Duration};

use crate::{
    deploys::shared_store,
    harness::{Plan, Postgres, S3Server, Site, scaled_flag, wait_until},
    serverless::with_function,
};

#[test]
fn a_background_call_is_retried_twice_and_survives_a_kill() {
    let handler = "async (request) => {
        const text = await request.text();
        console.log(`began ${text}`);
        if (text === 'failing') throw new Error('again');
        await new Promise((resolve) => setTimeout(resolve, 1500));
        console.log(`finished ${text} ${request.headers.get('x-note')}`);
    }";
    let site = with_function(Site::new(), "mail-background", handler, "");
    let edge = format!("background_retry = '{}'", scaled_flag(200));
    let mut cluster = Plan { edge, ..Plan::default() }.start();
    cluster.deploy(&site, "shop");
    let path = "/.netlify/functions/mail-background";
    let post = |body: &str| {
        cluster.request(0, "POST", "shop", path).header("x-note", "kept").body(body).send()
    };

    assert_eq!(post(&"x".repeat((256 << 10) + 1)).error(), Some("body_too_large"));
    assert_eq!(post("failing").status, 202);
    let jobs = cluster.edges[0].data_dir().join("jobs");
    let is_idle = || jobs.read_dir().unwrap().count() == 0;
    wait_until("the job to be given up", is_idle);
    let tries = || cluster.site_log("shop").matches("began failing").count();
    wait_until("three tries", || tries() >= 3);
    assert_eq!(tries(), 3);

    assert_eq!(post("slow").status, 202);
    cluster.agents[0].kill();
    cluster.edges[0].kill();
    assert!(!is_idle());
    cluster.edges[0].launch();
    cluster.agents[0].launch();
    wait_until("the job to finish", || cluster.site_log("shop").contains("finished slow kept"));
    wait_until("its file to go", is_idle);
}

#[test]
fn a_schedule_fires_once_and_for_the_published_deploy_alone() {
    let tick = |name: &str| {
        let handler = format!(
            "async (request) => console.log(`{name} ${{(await request.json()).next_run}}`)"
        );
        let site = with_function(Site::new(), "tick", &handler, "schedule: '* * * * *'");
        with_function(
            site,
            "yearly",
            "() => { throw new Error('by hand'); }",
            "schedule: '@yearly'",
        )
    };
    let Some(postgres) = Postgres::start() else { return };
    let Some(s3) = S3Server::start() else { return };
    let keys = tempfile::tempdir().unwrap();
    let control = shared_store(&postgres, &s3, keys.path());
    let mut cluster = Plan { edges: 2, control, ..Plan::default() }.start();
    cluster.add_control("");
    cluster.deploy_with(&tick("preview"), "shop", &[]);
    cluster.deploy(&tick("published"), "shop");
    assert_eq!(cluster.get("shop", "/.netlify/functions/tick").status, 404);

    let listed = cluster.run(&["functions", "--site", "shop"]);
    assert!(listed.contains("* * * * *") && listed.contains("-01-01T00:00:00"), "{listed}");
    assert!(
        cluster
            .refuse(&["functions", "run", "yearly", "--site", "shop"])
            .contains("function_error")
    );
    assert!(
        cluster
            .refuse(&["functions", "run", "tock", "--site", "shop"])
            .contains("no serverless function")
    );

    sleep(Duration::from_secs(60 - tindra_net::unix_seconds() % 60));
    wait_until("a run", || cluster.site_log("shop").contains("published 2"));
    // Its log is stored after any that a second firing would have written.
    cluster.refuse(&["functions", "run", "yearly", "--site", "shop"]);
    wait_until("that run's log", || {
        cluster.site_log("shop").matches("Error: by hand").count() == 2
    });
    let log = cluster.site_log("shop");
    let runs: Vec<_> = log.lines().filter(|line| line.starts_with('p')).collect();
    assert_eq!(runs.iter().collect::<HashSet<_>>().len(), runs.len(), "{log}");
    assert!(!log.contains("preview"), "{log}");
}
