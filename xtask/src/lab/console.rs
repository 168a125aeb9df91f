//! Follows the lab machine's serial port, until its job ends or the machine stops answering.

use std::{
    io::{BufRead, BufReader, Read},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};

/// The job's last line: this, then its exit status.
pub(super) const VERDICT: &str = "lab job ended with ";
/// The machine prints this line every [`PULSE_PERIOD`], even in the middle of one of the job's.
pub(super) const PULSE: &str = "lab machine is running";
pub(super) const PULSE_PERIOD: Duration = Duration::from_secs(20);

/// Hands each of the job's lines to `print`. Fails if the job does, or if nothing comes for `timeout`.
pub(super) fn follow(
    port: impl Read + Send + 'static,
    timeout: Duration,
    mut print: impl FnMut(&str),
) -> Result<()> {
    let (sender, lines) = mpsc::sync_channel(0);
    // It ends when the port closes.
    thread::spawn(move || BufReader::new(port).split(b'\n').try_for_each(|line| sender.send(line)));

    let mut line = String::new();
    loop {
        match lines.recv_timeout(timeout) {
            Ok(bytes) => line += String::from_utf8_lossy(&bytes?).trim_end_matches('\r'),
            Err(error) => {
                print(&line);
                if error == RecvTimeoutError::Disconnected {
                    bail!("the lab's machine stopped before its job ended");
                }
                bail!(
                    "the lab's machine has halted: it gave no sign of life for {timeout:?}. \
                     The fault is in QEMU or the kernel that it runs, so run the lab again"
                );
            }
        }
        if let Some(begun) = line.strip_suffix(PULSE) {
            line.truncate(begun.len());
            continue;
        }
        match line.strip_prefix(VERDICT) {
            Some("0") => return Ok(()),
            Some(status) => bail!("the lab's job ended with status {status}"),
            None => print(&line),
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write, pipe};

    use super::*;

    const LONG: Duration = Duration::from_mins(1);

    #[test]
    fn pulses_leave_the_jobs_lines_whole() {
        let port = format!("{PULSE}\r\ntest one ... {PULSE}\r\nok\r\n{VERDICT}0\r\n");
        let mut printed = Vec::new();
        follow(Cursor::new(port), LONG, |line| printed.push(line.to_owned())).unwrap();
        assert_eq!(printed, ["test one ... ok"]);
    }

    #[test]
    fn a_job_that_fails_or_is_cut_short_fails() {
        for (port, cause) in [(format!("{VERDICT}101\n"), "status 101"), ("ok\n".into(), "stopped")]
        {
            let error = follow(Cursor::new(port), LONG, |_| {}).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_machine_that_falls_silent_is_given_up_on() {
        let (port, mut machine) = pipe().unwrap();
        writeln!(machine, "{PULSE}").unwrap();
        let error = follow(port, Duration::from_millis(20), |_| {}).unwrap_err();
        assert!(error.to_string().contains("has halted"), "{error}");
    }
}
