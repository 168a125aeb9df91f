//! The kinds of value that flags take, and a way to give each of a struct's settings a flag.

use std::{
    fmt::Display,
    marker::PhantomData,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use ipnet::IpNet;
use tindra_net::Endpoint;

/// How one kind of value is written.
pub(crate) trait Kind {
    type Value;
    /// Stands for the value in the help.
    const NAME: &str;

    fn parse(text: &str) -> Result<Self::Value, String>;
    fn show(value: Self::Value) -> String;
}

/// Declares flags as `name: Kind => field`, with defaults that are the fields' own. The struct's `apply`
/// writes them all.
macro_rules! settings {
    ($name:ident, $heading:literal, $target:ty = $default:expr;
     $($(#[$help:meta])* $flag:ident: $kind:ty => $($field:ident).+,)+) => {
        #[derive(Clone, clap::Args)]
        #[command(next_help_heading = $heading)]
        pub(crate) struct $name {$(
            $(#[$help])*
            #[arg(
                long,
                value_name = <$kind as $crate::flag::Kind>::NAME,
                value_parser = <$kind as $crate::flag::Kind>::parse,
                default_value = <$kind as $crate::flag::Kind>::show($default.$($field).+),
            )]
            $flag: <$kind as $crate::flag::Kind>::Value,
        )+}

        impl $name {
            pub(crate) fn apply(&self, mut target: $target) -> $target {
                $(target.$($field).+ = self.$flag;)+
                target
            }
        }
    };
}
pub(crate) use settings;

/// Whatever `T` parses.
pub(crate) struct Plain<T>(PhantomData<T>);

impl<T: FromStr<Err: Display> + Display> Kind for Plain<T> {
    type Value = T;
    const NAME: &str = "VALUE";

    fn parse(text: &str) -> Result<T, String> {
        text.parse().map_err(|error: T::Err| error.to_string())
    }

    fn show(value: T) -> String {
        value.to_string()
    }
}

/// A whole number from 1.
pub(crate) struct Count<T>(PhantomData<T>);

impl<T: FromStr + Display + Default + PartialOrd> Kind for Count<T> {
    type Value = T;
    const NAME: &str = "N";

    fn parse(text: &str) -> Result<T, String> {
        let count = text.parse().ok().filter(|count| *count > T::default());
        count.ok_or_else(|| "expected a whole number from 1, and not too large".into())
    }

    fn show(value: T) -> String {
        value.to_string()
    }
}

pub(crate) struct Time;

impl Kind for Time {
    type Value = Duration;
    const NAME: &str = "TIME";

    fn parse(text: &str) -> Result<Duration, String> {
        /// Keeps every deadline far from overflow.
        const LONGEST: Duration = Duration::from_hours(366 * 24);
        let time = humantime::parse_duration(text).ok().filter(|time| *time <= LONGEST);
        time.ok_or_else(|| "expected a time such as 500ms, 2s or 5m, of a year at most".into())
    }

    fn show(value: Duration) -> String {
        humantime::format_duration(value).to_string()
    }
}

/// Bytes. A unit's letter always means a power of 1,024.
pub(crate) struct Size<T>(PhantomData<T>);

const UNITS: [(&str, u32); 5] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0)];

impl<T: TryFrom<u64> + TryInto<u64>> Kind for Size<T> {
    type Value = T;
    const NAME: &str = "SIZE";

    fn parse(text: &str) -> Result<T, String> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = text[digits.len()..].to_ascii_uppercase();
        let letter = unit.trim_end_matches(['I', 'B']);
        let shift = UNITS.iter().find(|(name, _)| name.trim_end_matches(['i', 'B']) == letter);
        let number = digits.trim().parse::<u64>().ok().zip(shift);
        let bytes =
            number.and_then(|(number, (_, shift))| number.checked_mul(1 << shift)?.try_into().ok());
        bytes.ok_or_else(|| "expected a size such as 4096, 64KiB or 10MiB".into())
    }

    fn show(value: T) -> String {
        let bytes = value.try_into().unwrap_or(u64::MAX);
        let unit = UNITS.iter().find(|(_, shift)| bytes.trailing_zeros() >= *shift);
        let (name, shift) = unit.expect("bytes always fit");
        format!("{}{name}", bytes >> shift)
    }
}

/// A `K`, or `none`.
pub(crate) struct OrNone<K>(PhantomData<K>);

impl<K: Kind> Kind for OrNone<K> {
    type Value = Option<K::Value>;
    const NAME: &str = K::NAME;

    fn parse(text: &str) -> Result<Self::Value, String> {
        (text != "none").then(|| K::parse(text)).transpose()
    }

    fn show(value: Self::Value) -> String {
        value.map_or_else(|| "none".into(), K::show)
    }
}

/// A [`Size`], as a number of them.
pub(crate) fn mebibytes<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let bytes =
        Some(Size::<u64>::parse(text)?).filter(|&bytes| bytes > 0 && bytes.trailing_zeros() >= 20);
    let mebibytes = bytes.and_then(|bytes| (bytes >> 20).try_into().ok());
    mebibytes
        .ok_or_else(|| "expected a size in whole mebibytes, with its unit, such as 256MiB".into())
}

/// `IP:PORT`, `localhost:PORT`, or a port on loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.map_err(|_| "expected an address such as 127.0.0.1:8888, or a port".into())
}

pub(crate) fn name_server(text: &str) -> Result<SocketAddr, String> {
    let address = text.parse().map(|ip| SocketAddr::new(ip, 53)).or_else(|_| text.parse());
    address.map_err(|_| "expected an IP address, with or without a port".into())
}

pub(crate) fn range(text: &str) -> Result<IpNet, String> {
    let range = text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse());
    range.map_err(|_| "expected an IP address, or a range such as 10.0.0.0/8".into())
}

pub(crate) fn variable(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "expected KEY=VALUE".into())
}

/// The name of a node, a region or a fleet.
pub(crate) fn label(text: &str) -> Result<String, String> {
    let label = tindra_protocol::fleet::is_name(text).then(|| text.to_owned());
    label.ok_or_else(|| "expected 1 to 63 lower-case letters, digits and inner hyphens".into())
}

pub(crate) fn host_and_port(text: &str) -> Result<Endpoint, String> {
    let endpoint = text.trim().parse().ok().filter(|endpoint: &Endpoint| !endpoint.is_unix());
    endpoint.ok_or_else(|| "expected HOST:PORT, with no scheme".into())
}

pub(crate) fn percentage(text: &str) -> Result<u32, &'static str> {
    text.trim().trim_end_matches('%').parse().map_err(|_| "expected a whole percentage")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_units_and_no_others() {
        for (text, bytes) in
            [("0", 0), ("12B", 12), ("2k", 2048), ("3 MB", 3 << 20), ("1GiB", 1 << 30)]
        {
            assert_eq!(Size::<u32>::parse(text), Ok(bytes));
            assert_eq!(Size::<u32>::parse(&Size::show(bytes)), Ok(bytes));
        }
        for text in ["", "MiB", "-1", "1.5M", "3 miles", "4GiB", "99999999999TiB", "1å"] {
            assert!(Size::<u32>::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_unit_and_may_be_none_only_where_that_is_offered() {
        assert_eq!(Time::parse("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(OrNone::<Time>::parse("none"), Ok(None));
        for text in ["2", "none", "500years"] {
            assert!(Time::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_port_means_loopback() {
        for text in ["80", "localhost:80", "127.0.0.1:80"] {
            assert_eq!(listen_address(text).unwrap().to_string(), "127.0.0.1:80");
        }
        assert!(listen_address("[::]:80").unwrap().ip().is_unspecified());
        assert!(listen_address("example.com:80").is_err());
    }
}
