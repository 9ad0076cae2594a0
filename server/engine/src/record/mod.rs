//! Every stored record type, with its id, index keys and deadline. The serialized field names are the storage format.

mod authority;
mod gate;
mod identity;
mod memory;
mod plan;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use teamplane_model::Timestamp;

pub use self::gate::*;
pub use self::identity::*;
pub use self::memory::*;
pub use self::plan::*;

/// Whether a record type has one table per project, or one table for the whole team.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordScope {
    Project,
    Team,
}

/// A value that the engine stores. Each record type also needs a line in the store's `define_tables!`.
pub trait Record: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    const SCOPE: RecordScope = RecordScope::Project;
    /// True for a type with too many records for the snapshot. Such records stay in SQL, and their domain builds its
    /// own index from the database's change feed.
    const EXTERNALLY_INDEXED: bool = false;

    fn get_id(&self) -> &str;

    /// Returns false once the record has ended. It is then removed from the snapshot, and stays in SQL.
    fn is_live(&self) -> bool {
        true
    }

    /// Returns the keys under which `Table::iter_by_key` and `Table::iter_by_key_prefix` find the record.
    fn list_index_keys(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the time from which the record's table lists it as due.
    fn get_deadline(&self) -> Option<Timestamp> {
        None
    }

    /// Returns the one key, such as a task id, by which a query on stored records can be filtered.
    fn get_partition_key(&self) -> Option<&str> {
        None
    }
}

/// A monotonically increasing number.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Counter {
    pub id: String,
    pub value: u64,
}

impl Record for Counter {
    fn get_id(&self) -> &str {
        &self.id
    }
}
