//! Finds the files that are secrets now, so that each is known under any other name.

use std::collections::VecDeque;

use super::{Context, Trail};
use crate::{
    model::file_view::EntryKind,
    policy::secrets::{self, POD_TOKENS},
};

/// How many entries are looked at below one place, and in all.
const MAX_IN_PLACE: usize = 128;
const MAX_ENTRIES: usize = 2048;
/// Of the work folder, only names are read.
const MAX_IN_WORK: usize = 1024;

pub(super) fn all(context: Context, trail: &mut Trail) {
    let Context { view, layout, listed, .. } = context;
    trail.forget_places();
    let homes = layout.homes.iter().map(|home| home.trim_end_matches('/'));
    let in_homes = homes
        .flat_map(|home| secrets::places(listed.harnesses).map(move |it| format!("{home}/{it}")));
    let others = listed.bases().chain(POD_TOKENS).map(str::to_owned);
    let in_work = view.names(&layout.work, MAX_IN_WORK).into_iter();
    let in_work = in_work.map(|name| format!("{}/{name}", layout.work.trim_end_matches('/')));
    let in_work = in_work.filter(|path| layout.secret_at(path, listed).is_some());
    let mut room = MAX_ENTRIES;
    for place in in_homes.chain(others) {
        room -= below(&place, &place, room.min(MAX_IN_PLACE), context, trail);
    }
    for (at, usual) in trail.elsewhere.clone() {
        // A name is the same from any home.
        let place = format!("/root/{usual}");
        room -= below(&place, &at, room.min(MAX_IN_PLACE), context, trail);
        trail.link_place(view.resolve(&at), place);
    }
    for file in in_work.take(MAX_IN_PLACE) {
        below(&file, &file, 0, context, trail);
    }
}

/// Goes breadth first through a place that is to be found `at`, and gives how many entries it took.
fn below(place: &str, at: &str, max: usize, context: Context, trail: &mut Trail) -> usize {
    let Context { view, layout, listed, .. } = context;
    let mut taken = 0;
    // Each path as its secret is known, and with the symlinks above it resolved.
    let mut ahead = VecDeque::from([(place.to_owned(), at.to_owned())]);
    while let Some((path, near)) = ahead.pop_front() {
        let real = view.resolve(&near);
        let Some(found) = view.stat(&real) else { continue };
        let name = layout.secret_at(&path, listed);
        match (found.kind, name) {
            (EntryKind::File, Some(name)) => trail.learn(&name, &real, found),
            (EntryKind::Folder, _) => {
                for name in view.names(&real, max - taken) {
                    ahead.push_back((format!("{path}/{name}"), format!("{real}/{name}")));
                    taken += 1;
                }
            }
            _ => continue,
        }
        if real != near {
            trail.link_place(real, path);
        }
    }
    taken
}
