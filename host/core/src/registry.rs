//! Things of one kind, found by id or by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Serialize, Deserialize)]
pub struct Registry<Id: Ord, T> {
    by_id: BTreeMap<Id, T>,
    /// By vhost, then by local name.
    ids: BTreeMap<Arc<str>, BTreeMap<Arc<str>, Id>>,
}

impl<Id: Ord, T> Default for Registry<Id, T> {
    fn default() -> Self {
        Registry { by_id: BTreeMap::new(), ids: BTreeMap::new() }
    }
}

impl<Id: Ord + Copy, T> Registry<Id, T> {
    pub fn get(&self, id: Id) -> Option<&T> {
        self.by_id.get(&id)
    }

    pub fn find(&self, vhost: &str, local: &str) -> Option<&T> {
        self.get(*self.ids.get(vhost)?.get(local)?)
    }

    pub fn named(&self, name: &Name) -> Option<&T> {
        self.find(&name.vhost, &name.local)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.by_id.values()
    }

    /// Those of one vhost, in the order of their names.
    pub fn within(&self, vhost: &str) -> impl Iterator<Item = &T> + use<'_, Id, T> {
        self.ids.get(vhost).into_iter().flat_map(BTreeMap::values).map(|id| &self.by_id[id])
    }

    pub(crate) fn insert(&mut self, id: Id, name: Name, item: T) {
        self.ids.entry(name.vhost).or_default().insert(name.local, id);
        self.by_id.insert(id, item);
    }

    pub(crate) fn remove(&mut self, name: &Name) -> Option<T> {
        self.by_id.remove(&self.ids.get_mut(&name.vhost)?.remove(&name.local)?)
    }

    pub(crate) fn edit(&mut self, id: Id) -> &mut T {
        self.by_id.get_mut(&id).expect("the catalog refers only to what it holds")
    }
}

impl<Id: Ord + Copy, T> std::ops::Index<Id> for Registry<Id, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.by_id[&id]
    }
}
