//! Compiled globs, cached because each of a daemon's sandboxes parses its own copy of the policy.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Weak},
};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

thread_local! {
    static IN_USE: RefCell<HashMap<Vec<String>, Weak<GlobSet>>> = RefCell::default();
}

pub fn compile(texts: Vec<String>) -> Result<Arc<GlobSet>, String> {
    if let Some(known) = IN_USE.with_borrow(|all| all.get(&texts)?.upgrade()) {
        return Ok(known);
    }
    let mut globs = GlobSetBuilder::new();
    for text in &texts {
        // Paths spell bytes that are not UTF-8 with backslashes.
        let glob = GlobBuilder::new(text).literal_separator(true).backslash_escape(false).build();
        globs.add(glob.map_err(|error| error.kind().to_string())?);
    }
    let globs = Arc::new(globs.build().map_err(|error| error.kind().to_string())?);
    IN_USE.with_borrow_mut(|all| {
        if all.len() == all.capacity() {
            all.retain(|_, globs| globs.strong_count() > 0);
            all.reserve(all.len());
        }
        all.insert(texts, Arc::downgrade(&globs));
    });
    Ok(globs)
}
