//! The web console. Its source is in `control-plane/console`, and it is a client of the public API like
//! any other.

mod files;
mod placement;

pub(crate) use files::add_files;
pub(crate) use placement::add_routes;
