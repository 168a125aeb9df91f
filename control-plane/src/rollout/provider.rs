//! Runs the operator's command that gives a fleet its size.

use std::{process::Stdio, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::timeout,
};

use crate::text::{MAX_LINE_BYTES, one_line};

/// For the rest of its standard error, which a process that it left behind may hold open for good.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Asks that a fleet have this many nodes in a region.
pub(super) struct Order<'a> {
    pub(super) fleet: &'a str,
    pub(super) region: &'a str,
    pub(super) nodes: u32,
    pub(super) release: Option<&'a str>,
    /// Secrets go here, where other users cannot list them.
    pub(super) environment: &'a [(&'static str, String)],
}

/// Each value is one argument, and no shell reads it. Dropping the future kills the command.
pub(super) async fn run(
    command: &[String],
    order: &Order<'_>,
    limit: Duration,
) -> Result<(), String> {
    let (program, arguments) = command.split_first().ok_or("there is no provider")?;
    let mut child = Command::new(program)
        .args(arguments)
        .args([order.fleet, order.region, order.nodes.to_string().as_str()])
        .args(order.release)
        .envs(order.environment.iter().cloned())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("the provider {program:?} cannot be run: {error}"))?;

    let (mut stderr, mut tail) = (child.stderr.take().expect("it is piped"), Vec::new());
    let ending = async {
        tokio::select! {
            status = child.wait() => status,
            () = keep_tail(&mut stderr, &mut tail) => child.wait().await,
        }
    };
    let ending = match timeout(limit, ending).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("failed ({status})"),
        Ok(Err(error)) => format!("was lost ({error})"),
        Err(_) => format!("did not end in {}", humantime::format_duration(limit)),
    };
    _ = timeout(LAST_WORDS, keep_tail(&mut stderr, &mut tail)).await;
    let mut said = String::from_utf8_lossy(&tail).into_owned();
    for (_, secret) in order.environment.iter().filter(|(name, _)| name.ends_with("TOKEN")) {
        said = said.replace(secret, "[token]");
    }
    let said = one_line(&said);
    Err(format!("the provider {ending}{}{said}", if said.is_empty() { "" } else { ": " }))
}

/// The end of it explains a failure.
async fn keep_tail(from: &mut (impl AsyncRead + Unpin), tail: &mut Vec<u8>) {
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut chunk).await {
        tail.extend(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(MAX_LINE_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    async fn script(text: &str, release: &str, limit: Duration) -> Result<(), String> {
        let environment = [("TINDRA_JOIN_TOKEN", "hunter2".into())];
        let order = Order {
            fleet: "green",
            region: "eu",
            nodes: 3,
            release: Some(release),
            environment: &environment,
        };
        run(&["sh", "-c", text, "provider"].map(String::from), &order, limit).await
    }

    #[tokio::test]
    async fn each_value_arrives_as_one_argument_and_the_token_is_never_shown() {
        let text = r#"printf '[%s]' "$@" "$TINDRA_JOIN_TOKEN" >&2; exit 3"#;
        assert_eq!(
            script(text, "a b; $(echo c) *", LONG).await.unwrap_err(),
            "the provider failed (exit status: 3): [green][eu][3][a b; $(echo c) *][[token]]"
        );
        assert_eq!(script("true", "v2", LONG).await, Ok(()));
    }

    #[tokio::test]
    async fn only_the_end_of_a_flood_is_kept() {
        let error = script("yes | head -c 300000 >&2; echo last >&2; exit 1", "v2", LONG)
            .await
            .unwrap_err();
        assert!(error.ends_with("y y last") && error.len() < MAX_LINE_BYTES + 50, "{error}");
    }

    #[tokio::test]
    async fn a_provider_that_hangs_or_is_missing_is_named() {
        let error = script("exec sleep 600", "v2", Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(error, "the provider did not end in 50ms");
        let order =
            Order { fleet: "green", region: "eu", nodes: 0, release: None, environment: &[] };
        let error = run(&["/no/such/provider".into()], &order, LONG).await.unwrap_err();
        assert!(error.starts_with("the provider \"/no/such/provider\" cannot be run"), "{error}");
    }
}
