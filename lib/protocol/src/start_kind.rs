//! How a request found its instance.

/// From the warmest to the coldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartKind {
    Warm,
    Thawed,
    Restored,
    Pooled,
    Booted,
}

impl StartKind {
    /// In the order of the kinds, as `Server-Timing` and the metrics spell them.
    pub(crate) const NAMES: [&str; 5] = ["warm", "thawed", "restored", "pooled", "booted"];

    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Warm, Self::Thawed, Self::Restored, Self::Pooled, Self::Booted];
        all.into_iter().find(|kind| kind.as_str() == name)
    }

    /// Whether an instance had to be started.
    pub fn is_cold(self) -> bool {
        !matches!(self, Self::Warm | Self::Thawed)
    }
}
