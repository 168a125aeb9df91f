//! The machine spec: all that decides whether two requests may share an instance.

use std::{collections::BTreeMap, fmt, iter::Peekable, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Digest, ParseError};

/// A site's environment variables.
pub type Variables = BTreeMap<String, String>;

/// A site's name: one lower-case DNS label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteName(String);

impl SiteName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SiteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for SiteName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if (1..=63).contains(&text.len())
            && text.bytes().all(allowed)
            && !text.starts_with('-')
            && !text.ends_with('-')
        {
            return Ok(Self(text.to_owned()));
        }
        Err(ParseError(format!(
            "{text:?} is not a site name: use 1 to 63 lower-case letters, digits and inner hyphens"
        )))
    }
}

crate::serde_as_text!(SiteName);

/// What runs a function's JavaScript.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    #[default]
    Deno,
    Node,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Runtime {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let found = [Self::Deno, Self::Node].into_iter().find(|it| it.to_string() == text);
        found.ok_or_else(|| ParseError(format!("{text:?} is not a runtime: use deno or node")))
    }
}

/// The images that come with a release of Tindra and hold no tenant code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    #[serde(rename = "runtime")]
    pub deno: Digest,
    /// Absent where the agent could not get Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Digest>,
    pub platform: Digest,
    /// The function image that transforms pictures, on Node. Absent where the agent could not get sharp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transformer: Option<Digest>,
}

impl Release {
    pub fn images(self) -> impl Iterator<Item = Digest> {
        [self.deno, self.platform].into_iter().chain(self.node).chain(self.transformer)
    }

    pub fn base_for(self, runtime: Runtime) -> Option<BaseImages> {
        let image = match runtime {
            Runtime::Deno => self.deno,
            Runtime::Node => self.node?,
        };
        Some(BaseImages { runtime: image, platform: self.platform })
    }
}

/// The two images of a release that one instance has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BaseImages {
    pub runtime: Digest,
    pub platform: Digest,
}

/// What one instance may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Thousandths of one core.
    pub cpu_millis: u32,
    pub memory_mib: u32,
    /// Outbound TCP connections open at once.
    pub connections: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { cpu_millis: 1000, memory_mib: 512, connections: 256 }
    }
}

/// What a site's serverless functions may use. The defaults are Netlify's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FunctionLimits {
    pub memory_mib: u32,
    /// From the start of an invocation to the end of its response.
    pub timeout_seconds: u32,
    pub scheduled_seconds: u32,
    pub background_seconds: u32,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub background_request_bytes: u64,
}

impl Default for FunctionLimits {
    fn default() -> Self {
        Self {
            memory_mib: 1024,
            timeout_seconds: 60,
            scheduled_seconds: 30,
            background_seconds: 15 * 60,
            request_bytes: 6 << 20,
            response_bytes: 20 << 20,
            background_request_bytes: 256 << 10,
        }
    }
}

/// What to run for a site. It travels with each request and holds no secret.
///
/// Its text form is canonical: a spec has one spelling, and parsing refuses any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MachineSpec {
    pub site: SiteName,
    pub runtime: Runtime,
    pub base: BaseImages,
    pub function: Digest,
    /// A keyed digest of the deploy's identity and its variables. So no two deploys share a service, and no
    /// value can be guessed from it.
    pub variables: Digest,
    pub limits: Limits,
    /// Set for a serverless function: how long one invocation may take.
    pub timeout_seconds: Option<u32>,
}

const SPEC_VERSION: &str = "v1";

impl MachineSpec {
    pub fn service_id(&self) -> ServiceId {
        ServiceId(Digest::of(self.to_string()))
    }
}

impl fmt::Display for MachineSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            site, base: BaseImages { runtime, platform }, function, variables, limits, ..
        } = self;
        let Limits { cpu_millis, memory_mib, connections } = limits;
        write!(
            f,
            "{SPEC_VERSION};site={site};runtime={runtime};platform={platform};function={function};\
             variables={variables};cpu={cpu_millis};memory={memory_mib};connections={connections}"
        )?;
        if self.runtime != Runtime::default() {
            write!(f, ";on={}", self.runtime)?;
        }
        self.timeout_seconds.map_or(Ok(()), |seconds| write!(f, ";timeout={seconds}"))
    }
}

impl FromStr for MachineSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut fields = text.split(';').peekable();
        if fields.next() != Some(SPEC_VERSION) {
            return Err(ParseError(format!(
                "the spec is not of version {SPEC_VERSION}; upgrade this node to the edge's release"
            )));
        }
        let fields = &mut fields;
        let spec = Self {
            site: field(fields, "site")?,
            base: BaseImages {
                runtime: field(fields, "runtime")?,
                platform: field(fields, "platform")?,
            },
            function: field(fields, "function")?,
            variables: field(fields, "variables")?,
            limits: Limits {
                cpu_millis: field(fields, "cpu")?,
                memory_mib: field(fields, "memory")?,
                connections: field(fields, "connections")?,
            },
            runtime: optional_field(fields, "on")?.unwrap_or_default(),
            timeout_seconds: optional_field(fields, "timeout")?,
        };
        if spec.to_string() != text {
            return Err(ParseError("the spec is not in its canonical form".into()));
        }
        Ok(spec)
    }
}

fn field<'a, T>(fields: &mut impl Iterator<Item = &'a str>, name: &str) -> Result<T, ParseError>
where
    T: FromStr<Err: fmt::Display>,
{
    let value = fields.next().and_then(|field| field.strip_prefix(name)?.strip_prefix('='));
    let value = value.ok_or_else(|| ParseError(format!("the spec lacks `{name}`")))?;
    value.parse().map_err(|error| ParseError(format!("the spec's `{name}` is wrong: {error}")))
}

fn optional_field<'a, T>(
    fields: &mut Peekable<impl Iterator<Item = &'a str>>,
    name: &str,
) -> Result<Option<T>, ParseError>
where
    T: FromStr<Err: fmt::Display>,
{
    let is_next = fields.peek().is_some_and(|field| field.starts_with(name));
    is_next.then(|| field(fields, name)).transpose()
}

/// The SHA-256 of a canonical spec, which includes the site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceId(Digest);

impl ServiceId {
    pub fn digest(&self) -> &Digest {
        &self.0
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ServiceId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self)
    }
}

crate::serde_as_text!(ServiceId);

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn spec() -> MachineSpec {
        MachineSpec {
            site: "blog".parse().unwrap(),
            runtime: Runtime::Node,
            base: BaseImages { runtime: Digest::of("r"), platform: Digest::of("p") },
            function: Digest::of("f"),
            variables: Digest::of("v"),
            limits: Limits::default(),
            timeout_seconds: Some(60),
        }
    }

    #[test]
    fn spec_survives_its_text_form() {
        assert_eq!(spec().to_string().parse::<MachineSpec>().unwrap(), spec());
    }

    #[test]
    fn other_spellings_are_refused() {
        let text = spec().to_string();
        for other in [
            text.replace("cpu=", "cpu=0"),
            text.replace("cpu=", "cpu=+"),
            text.replace("v1;", "v2;"),
            text.replace("blog", "../blog"),
            format!("{text};extra=1"),
            String::new(),
        ] {
            assert!(other.parse::<MachineSpec>().is_err(), "{other}");
        }
    }

    #[test]
    fn every_field_changes_the_service_id() {
        let changes: [fn(&mut MachineSpec); 11] = [
            |_| {},
            |spec| spec.runtime = Runtime::Deno,
            |spec| spec.timeout_seconds = None,
            |spec| spec.site = "shop".parse().unwrap(),
            |spec| spec.base.runtime = Digest::of("x"),
            |spec| spec.base.platform = Digest::of("x"),
            |spec| spec.function = Digest::of("x"),
            |spec| spec.variables = Digest::of("x"),
            |spec| spec.limits.cpu_millis += 1,
            |spec| spec.limits.memory_mib += 1,
            |spec| spec.limits.connections += 1,
        ];
        let ids = changes.map(|change| {
            let mut spec = spec();
            change(&mut spec);
            spec.service_id()
        });
        assert_eq!(HashSet::from(ids).len(), changes.len());
    }
}
