//! `tindra explain`.

use crate::harness::{Site, tindra};

#[test]
fn explain_follows_the_method_and_headers_it_is_given() {
    let site = Site::new().file("public/admin/page.html", "page").file(
        "netlify/edge-functions/guard.ts",
        "export default () => {};\n\
         export const config = { path: '/admin/*', method: 'POST', header: { 'x-key': true } };",
    );
    let explain = |flags: &[&str]| {
        let output =
            tindra().arg("explain").arg("--dir").arg(site.path()).args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let text = explain(&["/admin/page.html"]);
    assert!(text.contains("guard") && text.contains("POST"), "{text}");

    let report = |flags: &[&str]| -> serde_json::Value {
        let url = "https://example.com/admin/page.html";
        serde_json::from_str(&explain(&[&[url, "--json", "--method", "post"], flags].concat()))
            .unwrap()
    };
    assert_ne!(report(&["--header", "X-Key: 1"]), report(&[]));
}

#[test]
fn explain_reports_a_site_that_does_not_build() {
    let site = Site::new().file("netlify.toml", "[build\n");
    let output = tindra().args(["explain", "/"]).current_dir(site.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("netlify.toml:1"), "{output:?}");
}
