//! The edge alone, over real sockets, with a scripted agent in place of a node.

mod awkward;
mod cache;
mod connections;
mod functions;
mod guards;
mod nodes;
mod origin;
mod rig;
