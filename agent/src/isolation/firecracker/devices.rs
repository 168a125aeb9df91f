//! How a guest sees its three images.

use anyhow::Result;
use serde_json::json;

use super::api::Api;
use crate::host;

/// In this order they are the guest's first three devices of their kind.
pub(super) const DEVICES: [&str; 3] = ["runtime", "platform", "function"];
/// Firecracker puts persistent memory at 512 GiB, which a CPU with fewer bits cannot address.
const PMEM_ADDRESS_BITS: u32 = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeviceKind {
    /// The guest maps the host's page cache.
    Pmem,
    /// The guest reads into a page cache of its own, which the clones of a snapshot share.
    Block,
}

impl DeviceKind {
    pub(super) fn for_this_host() -> Self {
        match host::physical_address_bits() {
            Some(bits) if bits < PMEM_ADDRESS_BITS => Self::Block,
            _ => Self::Pmem,
        }
    }

    /// `reboot=k` and `panic=1` end the process when the guest ends. `tsc=reliable` turns off a timer that
    /// would wake an idle guest twice a second.
    pub(super) fn boot_arguments(self) -> String {
        let root = match self {
            Self::Pmem => "root=/dev/pmem0 rootflags=dax=always",
            Self::Block => "root=/dev/vda",
        };
        format!(
            "reboot=k panic=1 console=ttyS0 quiet loglevel=1 swiotlb=noforce pci=off tsc=reliable \
             ro rootfstype=erofs {root}"
        )
    }

    pub(super) async fn attach_all(self, api: &Api) -> Result<()> {
        for id in DEVICES {
            let (kind, device) = match self {
                Self::Pmem => ("pmem", json!({ "id": id, "path_on_host": id, "read_only": true })),
                Self::Block => (
                    "drives",
                    json!({ "drive_id": id, "path_on_host": id, "is_read_only": true, "is_root_device": false }),
                ),
            };
            api.put(&format!("/{kind}/{id}"), &device).await?;
        }
        Ok(())
    }
}
