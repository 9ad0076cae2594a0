//! The persistent table that holds the live records of one type, with its indexes.
//!
//! The maps hold type-erased records, so that their code is compiled once instead of once for each record type.
//! [`Table`] is the typed interface to them.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use teamplane_model::Timestamp;

use crate::record::Record;

/// The live records of type `T`. Cloning takes constant time, and clones share all data that neither changes.
#[derive(Clone)]
pub struct Table<T> {
    erased: Arc<ErasedTable>,
    record_type: PhantomData<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { erased: Arc::default(), record_type: PhantomData }
    }
}

impl<T: Record> Table<T> {
    pub fn get(&self, id: &str) -> Option<&Arc<T>> {
        self.erased.get_row(id)?.as_record()
    }

    pub fn len(&self) -> usize {
        self.erased.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.erased.by_id.is_empty()
    }

    /// Returns all records, in id order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<T>> {
        self.erased.by_id.values().filter_map(Row::as_record)
    }

    /// Returns the records whose id is greater than `cursor`, in id order.
    pub fn iter_after_id<'a>(&'a self, cursor: Option<&str>) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        let start = cursor.map_or(Bound::Unbounded, Bound::Excluded);
        iter_rows_from(&self.erased.by_id, start).filter_map(Row::as_record)
    }

    /// Returns the records that have the index key `key`, in id order.
    pub fn iter_by_key<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        self.iter_by_key_prefix(format_index_entry(key, ""))
    }

    /// Returns a record once for each of its index keys that starts with `prefix`, in key order.
    pub fn iter_by_key_prefix(&self, prefix: String) -> impl Iterator<Item = &Arc<T>> {
        self.erased.iter_by_key_prefix(prefix).filter_map(Row::as_record)
    }

    /// Returns a record once for each of its index keys that is greater than `key`, in key order.
    pub fn iter_after_key<'a>(&'a self, key: Option<&str>) -> impl DoubleEndedIterator<Item = &'a Arc<T>> + use<'a, T> {
        self.erased.iter_after_key(key).filter_map(Row::as_record)
    }

    /// Returns the records whose deadline is at or before `now`, the earliest first.
    pub fn list_due_records(&self, now: Timestamp) -> Vec<Arc<T>> {
        self.erased.list_due_rows(now).into_iter().filter_map(Row::as_record).cloned().collect()
    }

    /// Returns a number that changes with every modification of the table, for use as a cache key.
    pub fn get_generation(&self) -> u64 {
        self.erased.generation
    }

    /// Returns the old and the new version of each record that differs from `earlier`. The cost is proportional to the
    /// number of changes, not to the size of the table.
    pub fn iter_changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a Arc<T>>, Option<&'a Arc<T>>)> {
        let changes = self.erased.iter_changes_since(&earlier.erased);
        changes.map(|(old, new)| (old.and_then(Row::as_record), new.and_then(Row::as_record)))
    }

    /// Inserts or replaces `record` if it belongs in the snapshot, and otherwise removes it. No other function
    /// modifies a table.
    pub(super) fn apply_record(&mut self, record: &Arc<T>) {
        let is_resident = record.is_live() && !T::EXTERNALLY_INDEXED;
        let row = if is_resident { Some(Row(Arc::new(record.clone()))) } else { None };
        Arc::make_mut(&mut self.erased).replace_row(record.get_id(), row);
    }
}

/// The object-safe part of [`Record`]. It is implemented for `Arc<T>`, so that a lookup can return `&Arc<T>`.
trait ErasedRecord: Any + Send + Sync {
    fn list_index_keys(&self) -> Vec<String>;
    fn get_deadline(&self) -> Option<Timestamp>;
    fn as_ptr(&self) -> *const ();
}

impl<T: Record> ErasedRecord for Arc<T> {
    fn list_index_keys(&self) -> Vec<String> {
        T::list_index_keys(self)
    }

    fn get_deadline(&self) -> Option<Timestamp> {
        T::get_deadline(self)
    }

    fn as_ptr(&self) -> *const () {
        Arc::as_ptr(self).cast()
    }
}

#[derive(Clone)]
struct Row(Arc<dyn ErasedRecord>);

impl Row {
    /// Always returns `Some` for a row of a `Table<T>`, because such a table only inserts `Arc<T>`.
    fn as_record<T: Record>(&self) -> Option<&Arc<T>> {
        let record: &dyn Any = &*self.0;
        record.downcast_ref()
    }
}

/// Rows are compared by the address of their record, so that a diff of two snapshots reads no record.
impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.as_ptr() == other.0.as_ptr()
    }
}

type RowMap = OrdMap<Arc<str>, Row>;

#[derive(Clone, Default)]
struct ErasedTable {
    by_id: RowMap,
    /// Keyed by [`format_index_entry`].
    by_key: RowMap,
    /// Keyed by deadline and id.
    by_deadline: OrdMap<(Timestamp, Arc<str>), Row>,
    generation: u64,
}

impl ErasedTable {
    fn get_row(&self, id: &str) -> Option<&Row> {
        self.by_id.get(id)
    }

    fn iter_by_key_prefix(&self, prefix: String) -> impl Iterator<Item = &Row> {
        let entries = self.by_key.range::<_, str>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        entries.take_while(move |(entry, _)| entry.starts_with(&prefix)).map(|(_, row)| row)
    }

    fn iter_after_key<'a>(&'a self, key: Option<&str>) -> impl DoubleEndedIterator<Item = &'a Row> + use<'a> {
        // U+0001 sorts directly after the separator, so the range skips every entry of `key`.
        let first_entry = key.map(|key| format!("{key}\u{1}")).unwrap_or_default();
        iter_rows_from(&self.by_key, Bound::Included(&first_entry))
    }

    fn list_due_rows(&self, now: Timestamp) -> Vec<&Row> {
        self.by_deadline.iter().take_while(|((deadline, _), _)| *deadline <= now).map(|(_, row)| row).collect()
    }

    fn iter_changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (Option<&'a Row>, Option<&'a Row>)> {
        earlier.by_id.diff(&self.by_id).map(|change| match change {
            DiffItem::Add(_, new) => (None, Some(new)),
            DiffItem::Update { old: (_, old), new: (_, new) } => (Some(old), Some(new)),
            DiffItem::Remove(_, old) => (Some(old), None),
        })
    }

    /// Stores `new_row` under `id`, or removes the row `id` if it is `None`, and updates the indexes.
    fn replace_row(&mut self, id: &str, new_row: Option<Row>) {
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);
        self.generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
        let id: Arc<str> = id.into();
        let Some(new_row) = new_row else {
            if let Some(old_row) = self.by_id.remove(&*id) {
                self.remove_index_entries(&id, &old_row, &[]);
            }
            return;
        };
        let new_keys = new_row.0.list_index_keys();
        if let Some(old_row) = self.by_id.insert(id.clone(), new_row.clone()) {
            self.remove_index_entries(&id, &old_row, &new_keys);
        }
        for key in new_keys {
            self.by_key.insert(format_index_entry(&key, &id).into(), new_row.clone());
        }
        if let Some(deadline) = new_row.0.get_deadline() {
            self.by_deadline.insert((deadline, id), new_row);
        }
    }

    /// Removes the index entries of `row`, except those for `retained_keys`, which the caller overwrites.
    fn remove_index_entries(&mut self, id: &Arc<str>, row: &Row, retained_keys: &[String]) {
        for key in row.0.list_index_keys() {
            if !retained_keys.contains(&key) {
                self.by_key.remove(format_index_entry(&key, id).as_str());
            }
        }
        if let Some(deadline) = row.0.get_deadline() {
            self.by_deadline.remove(&(deadline, id.clone()));
        }
    }
}

/// Joins `key` and `id` with NUL, so that entries sort by key and then by id.
fn format_index_entry(key: &str, id: &str) -> String {
    [key, "\0", id].concat()
}

fn iter_rows_from<'a>(map: &'a RowMap, start: Bound<&str>) -> impl DoubleEndedIterator<Item = &'a Row> + use<'a> {
    map.range::<_, str>((start, Bound::Unbounded)).map(|(_, row)| row)
}

#[cfg(test)]
mod tests {
    use teamplane_model::identity::Role;

    use super::*;
    use crate::record::Membership;

    fn build_membership(principal: &str, role: Role) -> Arc<Membership> {
        Arc::new(Membership { principal: principal.into(), roles: vec![role] })
    }

    #[test]
    fn replacing_record_updates_index_and_preserves_clone() {
        let mut table = Table::default();
        table.apply_record(&build_membership("alice", Role::Agent));
        let earlier = table.clone();
        table.apply_record(&build_membership("alice", Role::Owner));

        assert_eq!(table.iter_by_key("agent").count(), 0);
        assert_eq!(table.iter_by_key("owner").count(), 1);
        assert_eq!(earlier.get("alice").unwrap().roles, [Role::Agent]);
        assert_eq!(table.iter_changes_since(&earlier).count(), 1);
    }

    #[test]
    fn diff_omits_reapplied_record() {
        let membership = build_membership("alice", Role::Agent);
        let mut table = Table::default();
        table.apply_record(&membership);
        let earlier = table.clone();
        table.apply_record(&membership);

        assert_eq!(table.iter_changes_since(&earlier).count(), 0);
    }
}
