//! Which of a config's selectors takes a cgroup.

use super::{Fit, Selector};
use crate::model::Identity;

#[derive(Default)]
pub struct Selection<'a> {
    /// The first selector that matches, with its index.
    pub chosen: Option<(usize, &'a Selector)>,
    /// The first before that which might match, with the key that can't be judged.
    pub doubt: Option<(&'a Selector, &'static str)>,
}

pub fn select<'a>(
    selectors: impl IntoIterator<Item = &'a Selector>,
    cgroup: &str,
    identity: &Identity,
) -> Selection<'a> {
    let mut doubt = None;
    for (index, selector) in selectors.into_iter().enumerate() {
        match selector.fit(cgroup, identity) {
            Fit::Yes => return Selection { chosen: Some((index, selector)), doubt },
            Fit::Unknown(key) => doubt = doubt.or(Some((selector, key))),
            Fit::No => {}
        }
    }
    Selection { chosen: None, doubt }
}
