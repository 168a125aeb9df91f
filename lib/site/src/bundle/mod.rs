//! Makes the images of functions.
//!
//! The work is done by the scripts in `lib/site/bundler`, whose `messages.ts` declares the same shapes.

mod confine;
mod edge;
mod messages;
mod script;
mod serverless;
mod toolchain;

pub(crate) use self::{
    edge::Bundler,
    serverless::{Package, Packager, ServerlessSource},
};
