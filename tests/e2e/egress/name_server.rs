//! An upstream DNS server whose behaviour depends on a name's first label.

use std::{
    io::{Read, Write},
    net::{TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

const HEADER: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];

#[derive(Default)]
struct State {
    /// The first label of each A query, with its ID, so that a resent query counts once.
    asked: Vec<(String, [u8; 2])>,
    silent: bool,
}

pub(super) struct NameServer {
    pub(super) address: String,
    state: Arc<Mutex<State>>,
}

impl NameServer {
    pub(super) fn start() -> Self {
        let both = || {
            let tcp = TcpListener::bind("127.0.0.1:0").ok()?;
            Some((UdpSocket::bind(tcp.local_addr().ok()?).ok()?, tcp))
        };
        let (udp, tcp) = std::iter::repeat_with(both).take(100).flatten().next().unwrap();
        let server = Self { address: udp.local_addr().unwrap().to_string(), state: Arc::default() };

        let state = server.state.clone();
        thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, client)) = udp.recv_from(&mut query) {
                reply(&state, &query[..length], false).map(|reply| udp.send_to(&reply, client));
            }
        });
        let state = server.state.clone();
        thread::spawn(move || {
            for mut socket in tcp.incoming().flatten() {
                let mut length = [0; 2];
                socket.read_exact(&mut length).ok()?;
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                socket.read_exact(&mut query).ok()?;
                let reply = reply(&state, &query, true)?;
                let length = u16::try_from(reply.len()).ok()?.to_be_bytes();
                socket.write_all(&[&length[..], &reply].concat()).ok()?;
            }
            Some(())
        });
        server
    }

    pub(super) fn asked(&self, label: &str) -> usize {
        self.state.lock().unwrap().asked.iter().filter(|(asked, _)| asked == label).count()
    }

    pub(super) fn fall_silent(&self) {
        self.state.lock().unwrap().silent = true;
    }
}

fn reply(state: &Mutex<State>, query: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
    let name_end = HEADER + query[HEADER..].iter().position(|&byte| byte == 0)?;
    let label =
        String::from_utf8_lossy(&query[HEADER + 1..][..query[HEADER].into()]).to_lowercase();
    let wants_a = query[name_end + 1..name_end + 3] == TYPE_A;
    let id = [query[0], query[1]];
    {
        let mut state = state.lock().unwrap();
        if state.silent {
            return None;
        }
        if wants_a && !state.asked.contains(&(label.clone(), id)) {
            state.asked.push((label.clone(), id));
        }
    }
    if label == "slow" {
        thread::sleep(Duration::from_millis(200));
    }

    // A record about the name in the question, in class IN.
    let record = |kind: u8, ttl: u32, data: &[u8]| {
        let length = u8::try_from(data.len()).unwrap();
        [&[0xc0, 12, 0, kind, 0, 1][..], &ttl.to_be_bytes(), &[0, length], data].concat()
    };
    // Two empty names and five numbers, of which the last is how long an absence may be cached.
    let soa = record(6, 300, &[&[0, 0][..], &300_u32.to_be_bytes().repeat(5)].concat());
    let (flags, answers, authorities, records) = match label.as_str() {
        "truncated" if !over_tcp => (0x8380_u16, 0, 0, Vec::new()),
        "large" if !over_tcp => (0x8380, 0, 0, Vec::new()),
        "large" if wants_a => {
            (0x8180, 56, 0, (1..=56).flat_map(|last| record(1, 300, &[127, 0, 0, last])).collect())
        }
        "absent" => (0x8183, 0, 1, soa),
        _ if !wants_a => (0x8180, 0, 1, soa),
        "brief" => (0x8180, 1, 0, record(1, 1, &[127, 0, 0, 1])),
        "forbidden" => (0x8180, 1, 0, record(1, 300, &[127, 0, 0, 2])),
        _ => (0x8180, 1, 0, record(1, 300, &[127, 0, 0, 1])),
    };
    let counts = [0, 1, 0, answers, 0, authorities, 0, 0];
    Some([&id[..], &flags.to_be_bytes(), &counts, &query[HEADER..name_end + 5], &records].concat())
}
