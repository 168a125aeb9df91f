//! The kinds of host that the lab's machine can be.

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Host {
    /// Linux 6.12, cgroup2 with favordynmods, and data in memory
    #[default]
    Tuned,
    /// Debian 12 as it is installed: Linux 6.1, default mounts, and data on ext4
    Stock,
    /// The same on a CPU with 39 physical address bits
    Small,
}

impl Host {
    pub(super) fn name(self) -> &'static str {
        ["tuned", "stock", "small"][self as usize]
    }

    /// Debian's packages that lead to its kernel, the best first.
    pub(super) fn kernel_packages(self) -> &'static [&'static str] {
        match self {
            Self::Tuned => &["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"],
            _ => &["linux-image-cloud-amd64"],
        }
    }

    /// Given ERMS, Linux clears and copies pages a byte at a time, which took a fifth of the emulator's time.
    pub(super) fn cpu(self) -> &'static str {
        if self == Self::Small { "max,erms=off,phys-bits=39" } else { "max,erms=off" }
    }
}
