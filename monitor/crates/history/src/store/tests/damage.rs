//! A damaged database is set aside, and the store goes on in a new one.

use std::os::unix::fs::FileExt;

use super::*;

const RETENTION: Retention = Retention { age: Duration::from_secs(1 << 30), bytes: 1 << 40 };

fn filled() -> (TempDir, Store) {
    let (dir, store) = open(RETENTION);
    (1..=500).for_each(|number| store.write(&sandbox(), read(number, 500)));
    store.write(&sandbox(), Output::Alert(alert(1)));
    store.finish().unwrap();
    store.checkpoint("ab", Some(vec![1; 100_000]));
    store.finish().unwrap();
    (dir, store)
}

fn database(dir: &TempDir) -> fs::File {
    fs::File::options().write(true).open(dir.path().join(DATABASE)).unwrap()
}

fn cut_in_half(dir: &TempDir) {
    let file = database(dir);
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

fn damaged_folders(dir: &TempDir) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

/// Checks that the store tells once of `reason`, and then keeps what it is given and nothing older.
fn assert_started_anew(dir: &TempDir, store: &Store, reason: &str) {
    let error = store.finish().unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
    assert_eq!(store.take_replacement().unwrap(), error);
    assert!(store.take_replacement().is_none());
    store.write(&sandbox(), read(9999, 1));
    store.finish().unwrap();
    let events = stored(dir, &Filter::default()).0;
    let files = events.iter().filter(|it| it.detail != Detail::Loss);
    assert_eq!(files.map(|it| it.time).collect::<Vec<_>>(), [Time(9999)]);
    let bytes =
        store.reader().unwrap().query_row("SELECT bytes FROM retention", [], |it| it.get(0));
    assert_eq!(bytes, Ok(1_i64 << 40));
}

#[test]
fn a_database_that_is_damaged_at_the_start_is_set_aside_unchanged() {
    let damages: [fn(&TempDir); 3] = [
        cut_in_half,
        |dir| database(dir).write_all_at(b"not a database", 0).unwrap(),
        // A monitor that was killed leaves pages in the WAL, and these hide the cut from SQLite.
        |dir| {
            database::open_to_write(dir.path())
                .unwrap()
                .execute("DELETE FROM retention", [])
                .unwrap();
            cut_in_half(dir);
        },
    ];
    for damage in damages {
        let (dir, store) = filled();
        drop(store);
        damage(&dir);
        let before = fs::read(dir.path().join(DATABASE)).unwrap();
        let store = Store::open(dir.path(), None, RETENTION).unwrap();
        let [folder] = damaged_folders(&dir).try_into().unwrap();
        assert!(fs::read(folder.join(DATABASE)).unwrap() == before);
        assert_started_anew(&dir, &store, folder.to_str().unwrap());
    }
}

#[test]
fn damage_that_only_reading_the_checkpoints_meets_is_found() {
    let (dir, store) = filled();
    drop(store);
    let file = database(&dir);
    file.write_all_at(&vec![0xff; 50_000], file.metadata().unwrap().len() - 50_000).unwrap();
    let store = Store::open(dir.path(), None, RETENTION).unwrap();
    assert_eq!(store.checkpoints().unwrap(), []);
    assert_started_anew(&dir, &store, "damaged");
}

#[test]
fn damage_under_running_monitors_is_set_aside_once_and_loses_no_new_alert() {
    let (dir, daemon) = filled();
    let follower = Archive::open(dir.path()).unwrap();
    let seen = follower.alerts_after(0).unwrap()[0].revision;
    assert!(follower.successor().is_none());
    let run = Store::join(dir.path(), None).unwrap();
    run.finish().unwrap();
    cut_in_half(&dir);

    run.write(&sandbox(), read(501, 1));
    run.write(&sandbox(), Output::Alert(alert(2)));
    assert!(run.finish().unwrap_err().to_string().contains("damaged"));
    assert_started_anew(&dir, &daemon, "another process");
    assert_eq!(damaged_folders(&dir).len(), 1);
    assert_eq!(follower.successor().unwrap().alerts_after(seen).unwrap()[0].alert, alert(2));
}

#[test]
fn a_deleted_database_is_made_again() {
    let (dir, store) = filled();
    fs::remove_file(dir.path().join(DATABASE)).unwrap();
    assert_started_anew(&dir, &store, "deleted");
}
