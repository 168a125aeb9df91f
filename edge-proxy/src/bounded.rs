//! Concurrent maps that stay under a number of bytes, by dropping what is least used.

use quick_cache::{OptionsBuilder, Weighter, sync};

/// What an entry is charged for its bookkeeping, on top of its contents.
const OVERHEAD_BYTES: usize = 256;
const MAX_SHARDS: usize = 64;

pub(crate) type Bounded<K, V> = sync::Cache<K, V, Weigh<K, V>>;

#[derive(Clone)]
pub(crate) struct Weigh<K, V>(fn(&K, &V) -> usize);

impl<K, V> Weighter<K, V> for Weigh<K, V> {
    fn weight(&self, key: &K, value: &V) -> u64 {
        (self.0(key, value) + OVERHEAD_BYTES) as u64
    }
}

/// The limit is split among shards, so there are only as many as leave room for the `largest` entry.
pub(crate) fn bounded<K, V>(
    bytes: usize,
    largest: usize,
    weigh: fn(&K, &V) -> usize,
) -> Bounded<K, V>
where
    K: Clone + Eq + std::hash::Hash,
    V: Clone,
{
    let shards = (bytes / largest.max(1) / 4).clamp(1, MAX_SHARDS);
    let options = OptionsBuilder::new()
        .shards(1 << shards.ilog2())
        .weight_capacity(bytes as u64)
        .estimated_items_capacity((bytes / 8192).max(32 * MAX_SHARDS))
        .build()
        .expect("both capacities are set");
    sync::Cache::with_options(options, Weigh(weigh), Default::default(), Default::default())
}
