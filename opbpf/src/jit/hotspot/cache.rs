//! A map that forgets what has not been asked for over a whole period.

use std::hash::Hash;

use foldhash::HashMap;

/// What an entry costs besides what it points to.
const OVERHEAD_BYTES: usize = 64;

pub struct Cache<Key, Value> {
    /// With their sizes.
    recent: HashMap<Key, (Value, usize)>,
    older: HashMap<Key, (Value, usize)>,
    recent_bytes: usize,
}

impl<Key, Value> Default for Cache<Key, Value> {
    fn default() -> Self {
        Self { recent: HashMap::default(), older: HashMap::default(), recent_bytes: 0 }
    }
}

impl<Key: Hash + Eq, Value> Cache<Key, Value> {
    pub fn get(&mut self, key: &Key) -> Option<&mut Value> {
        if let Some((key, (value, bytes))) = self.older.remove_entry(key) {
            self.insert(key, value, bytes);
        }
        self.recent.get_mut(key).map(|(value, _)| value)
    }

    pub fn insert(&mut self, key: Key, value: Value, bytes: usize) {
        self.recent_bytes += bytes + OVERHEAD_BYTES;
        self.recent.insert(key, (value, bytes));
    }

    pub fn recent_bytes(&self) -> usize {
        self.recent_bytes
    }

    /// Starts the next period.
    pub fn age(&mut self) {
        self.older = std::mem::take(&mut self.recent);
        self.recent_bytes = 0;
    }
}
