//! Gives each request a place on an instance, and starts and stops instances as the scheduler decides.

mod activity;
mod driver;
mod lease;
mod loans;

pub(crate) use self::{driver::Lifecycle, lease::Lease};
