//! The machine spec. An input is two specs, one to a line.

use tindra_protocol::{Digest, MachineSpec, ServiceId};

pub(crate) fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let specs: Vec<_> = text.split('\n').take(2).filter_map(canonical).collect();
    let [one, other] = &specs[..] else { return false };

    let takes: [fn(&mut MachineSpec, &MachineSpec); 11] = [
        |to, from| *to = from.clone(),
        |to, from| to.site = from.site.clone(),
        |to, from| to.base.runtime = from.base.runtime,
        |to, from| to.base.platform = from.base.platform,
        |to, from| to.function = from.function,
        |to, from| to.variables = from.variables,
        |to, from| to.limits.cpu_millis = from.limits.cpu_millis,
        |to, from| to.limits.memory_mib = from.limits.memory_mib,
        |to, from| to.limits.connections = from.limits.connections,
        |to, _| std::mem::swap(&mut to.function, &mut to.variables),
        |to, _| std::mem::swap(&mut to.limits.cpu_millis, &mut to.limits.memory_mib),
    ];
    let id = one.service_id();
    for take in takes {
        let mut mixed = one.clone();
        take(&mut mixed, other);
        assert_eq!(mixed.service_id() == id, mixed == *one, "{mixed} beside {one}");
        assert_eq!(mixed.to_string().parse::<MachineSpec>().unwrap(), mixed);
    }
    true
}

fn canonical(text: &str) -> Option<MachineSpec> {
    let spec: MachineSpec = text.parse().ok()?;
    assert_eq!(spec.to_string(), text, "a spec has a second spelling");
    assert!(http::HeaderValue::from_str(text).is_ok_and(|value| value.to_str().is_ok()));

    let id = spec.service_id();
    assert_eq!(*id.digest(), Digest::of(text));
    assert_eq!(id.to_string().parse::<ServiceId>().unwrap(), id);

    // The name becomes a folder and a label of a host.
    let site = spec.site.as_str();
    assert!((1..=63).contains(&site.len()), "{site}");
    assert!(site.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')), "{site}");
    Some(spec)
}
