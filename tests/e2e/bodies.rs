//! Large bodies pass whole, and the server's memory does not grow with them.

use std::io::{self, Read};

use tindra_protocol::{Digest, Hasher};

use crate::{
    harness::{Dev, Site},
    origin_server::OriginServer,
};

const LENGTH: u64 = 100_000_000;
/// Room for the replay buffer and each hop's own buffers.
const GROWTH_KIB: u64 = 30 * 1024;

/// Bytes in which any loss, repeat or swap changes the digest.
struct Noise {
    block: Vec<u8>,
    at: usize,
}

impl Read for Noise {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.block[self.at..]).read(buffer)?;
        self.at = (self.at + count) % self.block.len();
        Ok(count)
    }
}

fn noise() -> impl Read + Send {
    let block = (0..31_253_u32).flat_map(|number| *Digest::of(number.to_le_bytes()).as_bytes());
    Noise { block: block.collect(), at: 0 }.take(LENGTH)
}

fn digest(mut source: impl Read) -> Digest {
    let mut hasher = Hasher::default();
    assert_eq!(io::copy(&mut source, &mut hasher).unwrap(), LENGTH);
    hasher.finish()
}

/// Runs `transfer` on a warm server, and checks the peak memory of the process that is its edge and agent.
fn with_flat_memory(dev: &Dev, transfer: impl FnOnce()) {
    dev.request("POST", "/echo").body(vec![0; 100_000]).send().ok();
    let process = dev.process();
    // Forgets the peak of the start, which could hide this one.
    std::fs::write(format!("/proc/{}/clear_refs", process.pid), "5").unwrap();
    let before = process.status("VmHWM");
    transfer();
    let growth = process.status("VmHWM").saturating_sub(before);
    println!("peak memory grew by {growth} KiB from {before} KiB");
    assert!(growth < GROWTH_KIB, "peak memory grew by {growth} KiB");
}

#[test]
fn a_large_post_passes_a_function_that_returns_nothing_and_reaches_the_upstream_whole() {
    let origin = OriginServer::start();
    let source = r#"export default (request: Request) => {
      request.headers.set("x-length-seen", request.headers.get("content-length") ?? "none");
    };"#;
    let dev = Site::new().function("pass", "/*", source).serve(&["--upstream", &origin.url]);
    let (length, sent) = (LENGTH.to_string(), digest(noise()).to_string());
    with_flat_memory(&dev, || {
        let known = dev.request("POST", "/upload").header("content-length", &length);
        for (request, seen) in [(known, &*length), (dev.request("POST", "/upload"), "none")] {
            let received = request.body_from(noise()).send().json();
            assert_eq!(received["digest"], sent);
            assert_eq!(received["headers"]["x-length-seen"], seen);
        }
    });
}

#[test]
fn a_large_post_streams_through_a_function_to_the_visitor_or_to_the_upstream() {
    let origin = OriginServer::start();
    let onward = r#"export default (request: Request, context) => {
      const body = request.body!.pipeThrough(new TransformStream());
      return context.next(new Request(request.url, { method: "PUT", body }));
    };"#;
    let dev = Site::new()
        .function(
            "echo",
            "/echo",
            "export default (request: Request) => new Response(request.body);",
        )
        .function("onward", "/onward", onward)
        .serve(&["--upstream", &origin.url]);
    let sent = digest(noise());
    with_flat_memory(&dev, || {
        assert_eq!(digest(dev.request("POST", "/echo").body_from(noise()).stream()), sent);
        let received = dev.request("POST", "/onward").body_from(noise()).send().json();
        assert_eq!(received["line"], "PUT /onward");
        assert_eq!(received["digest"], sent.to_string());
    });
}
