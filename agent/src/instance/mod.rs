//! The agent's end of an instance. Whatever comes from one is untrusted.
//!
//! A [`Guest`] is a machine whose server listens. After its handshake it becomes an [`Instance`], which
//! requests share, and a [`Watch`], which enforces its limits until it stops.

mod callbacks;
mod channel;
mod guest;
mod handle;
mod relay;
mod watch;

pub(crate) use self::{
    channel::{Channel, Listeners},
    guest::Guest,
    handle::Instance,
    watch::{Event, Started},
};
