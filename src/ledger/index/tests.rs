use rand::{RngExt as _, SeedableRng as _, rngs::StdRng};

use super::*;

fn name(number: u32) -> Name {
    blake3::hash(&number.to_le_bytes()).as_bytes()[..16].try_into().unwrap()
}

fn position(step: u32) -> Position {
    Position { segment: 1 + step / 500, offset: u64::from(step) << 20, len: step }
}

/// Waits for the background thread to finish its jobs.
fn settle(index: &mut Index) {
    index.worker = Worker::default();
}

#[test]
fn it_agrees_with_a_plain_map_across_runs_generations_and_expiry() {
    let dir = tempfile::tempdir().unwrap();
    let mut index = Index::with_run_names(dir.path(), 200);
    let (mut model, mut random, mut first_live) = (HashMap::new(), StdRng::seed_from_u64(7), 0);
    for step in 0..9000 {
        let written = name(random.random_range(0..5000));
        index.put(written, position(step));
        model.insert(written, position(step));
        if step % 700 == 0 {
            first_live = position(step).segment.saturating_sub(6);
            index.expire(first_live);
        }
        let asked = name(random.random_range(0..6000));
        let expected = model.get(&asked).copied().filter(|found| found.segment >= first_live);
        assert_eq!(index.get(&asked).unwrap(), expected, "step {step}");
    }
    settle(&mut index);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    index.expire(position(9000).segment);
    settle(&mut index);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    assert!(index.older.is_empty() && index.current.runs.is_empty());
    (9000..9500).for_each(|step| index.put(name(step), position(step)));
    settle(&mut index);
    (9000..9500).for_each(|step| assert_eq!(index.get(&name(step)).unwrap(), Some(position(step))));
}

#[test]
fn whatever_is_in_its_place_is_thrown_away() {
    let dir = tempfile::tempdir().unwrap();
    let (file, folder) = (dir.path().join("file"), dir.path().join("folder"));
    fs::write(&file, "garbage").unwrap();
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("db"), "garbage").unwrap();
    for path in [file, folder] {
        let index = Index::create(&path).unwrap();
        assert_eq!(index.get(&name(1)).unwrap(), None);
        assert!(path.is_dir() && !path.join("db").exists());
    }
}

#[test]
fn a_run_that_sled_cannot_take_stays_readable() {
    let dir = tempfile::tempdir().unwrap();
    let mut index = Index::with_run_names(dir.path(), 10);
    fs::write(dir.path().join("file"), "").unwrap();
    index.current.store = Arc::new(Store::new(&dir.path().join("file")));
    (0..25).for_each(|step| index.put(name(step), position(step)));
    settle(&mut index);
    (0..25).for_each(|step| assert_eq!(index.get(&name(step)).unwrap(), Some(position(step))));
}

#[test]
fn data_that_sled_lost_is_an_error_and_not_a_miss() {
    let dir = tempfile::tempdir().unwrap();
    let mut index = Index::with_run_names(dir.path(), 10);
    (0..10).for_each(|step| index.put(name(step), position(step)));
    settle(&mut index);
    index.current.store.open().unwrap().clear().unwrap();
    assert!(index.get(&name(3)).unwrap_err().to_string().contains("sled lost part of a run"));
}
