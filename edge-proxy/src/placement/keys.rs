//! Keys for nodes and for their groups.

slotmap::new_key_type! {
    /// Names a node for as long as it is listed. Events that name a stale key are ignored.
    pub(crate) struct NodeKey;
    pub(crate) struct GroupKey;
}
