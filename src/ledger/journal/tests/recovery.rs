use super::*;

/// The file as a crash would leave it: calls 0 and 1 synced, 2 and 3 in the last group, and where each line ends.
fn crashed(fixture: &Fixture) -> (Vec<u8>, Vec<usize>) {
    let journal = fixture.open();
    let mut ends = vec![add(&journal, 0).end, add(&journal, 1).end];
    journal.sync().unwrap();
    // One hold of the lock, so that no sync can come between the two.
    let mut queue = journal.shared.queue.lock();
    for n in [2, 3] {
        let mut scratch = Vec::new();
        let fields = Fields::of(&Call { n }, &mut scratch).unwrap();
        ends.push(queue.append(Timestamp::now(), &fields, &[attach("action", "[1]")]).unwrap().end);
    }
    drop(queue);
    drop(journal);
    let ends: Vec<_> = ends.iter().map(|end| end.offset as usize).collect();
    (fs::read(fixture.path(1)).unwrap()[..ends[3]].to_vec(), ends)
}

#[test]
fn a_last_group_cut_or_holed_at_any_offset_opens_with_every_synced_record() {
    let fixture = Fixture::new();
    let (whole, ends) = crashed(&fixture);
    for offset in ends[1]..whole.len() {
        let expected: Vec<_> = (0..4).filter(|&n| ends[n as usize] <= offset).collect();
        let holed = |from: usize, len: usize| {
            let mut bytes = whole.clone();
            bytes[from..whole.len().min(from + len)].fill(0);
            bytes
        };
        for bytes in [whole[..offset].to_vec(), holed(offset, 1), holed(offset, 200)] {
            fs::write(fixture.path(1), &bytes).unwrap();
            assert_eq!(fixture.verify().unwrap().torn_tail.is_some(), !ends.contains(&offset) || bytes.contains(&0));
            assert_eq!(fixture.replay().unwrap(), expected, "offset {offset}");
            assert_eq!(fixture.verify().unwrap().torn_tail, None);
        }
    }
}

#[test]
fn a_hole_anywhere_in_what_had_been_synced_is_damage() {
    let fixture = Fixture::new();
    let (whole, ends) = crashed(&fixture);
    for offset in 0..ends[1] {
        let mut bytes = whole[..ends[2]].to_vec();
        bytes[offset] = 0;
        fs::write(fixture.path(1), bytes).unwrap();
        fixture.assert_refused("shows that it had been synced");
    }
}

#[test]
fn a_torn_or_empty_newest_segment_is_started_again() {
    for keep in [0, 1, 150] {
        let fixture = Fixture::with_three_segments();
        fixture.edit(3, |lines| *lines = vec![lines[0][..keep].to_owned()]);
        add(&fixture.open(), 9);
        assert_eq!(fixture.replay().unwrap(), [0, 1, 2, 3, 4, 5, 9]);
        assert_eq!(fixture.verify().unwrap().unsigned, 0);
    }
}

#[test]
fn each_kind_of_damage_is_refused_with_its_file_line_and_cause() {
    type Change = fn(&mut Vec<String>);
    let cases: [(u32, Change, &str); 12] = [
        (3, |it| it[1] = it[1].replace(r#""n":6"#, r#""n":7"#), "line 2: the record does not match its hash"),
        (3, |it| it[3] = it[3].replace(":100}", ":900}"), "line 4: an attachment does not match its digest"),
        (3, |it| it[4] = it[4].replace('\n', " "), "line 5: the line's ending was changed"),
        (3, |it| it.push("garbage\n".into()), "line 6: this is not a journal line"),
        (2, |it| drop(it.remove(1)), "line 2: record 9 follows record 7"),
        (2, |it| it.swap(1, 2), "line 2: record 9 follows record 7"),
        (2, |it| drop(it.pop()), "line 5: the segment does not end with a checkpoint"),
        (2, |it| it.clear(), "line 1: the segment does not end with a checkpoint"),
        (2, |it| it[4].truncate(50), "line 5: the line is cut short or has a hole"),
        (1, |it| drop(it.remove(0)), "line 1: a `segment` record should come first"),
        (2, |it| it[0] = it[0].replace(r#""version":1"#, r#""version":2"#), "line 1: format version 2 is unknown"),
        (
            2,
            |it| it[1] = it[1].replace(r#","attachments":{"action":{"amount":100}}"#, ""),
            "line 2: the record's attachments were removed",
        ),
    ];
    for (segment, change, expected) in cases {
        let fixture = Fixture::with_three_segments();
        fixture.edit(segment, change);
        fixture.assert_refused(&format!("0000000{segment}.jsonl, {expected}"));
    }
}

#[test]
fn a_segment_deleted_by_hand_is_noticed() {
    for (segment, expected) in [(1, "segment 1 is missing, and retention did not"), (2, "segment 2 should follow")] {
        let fixture = Fixture::with_three_segments();
        fs::remove_file(fixture.path(segment)).unwrap();
        fixture.assert_refused(expected);
    }
}

#[test]
fn retention_removes_only_the_oldest_segment_and_says_so() {
    let fixture = Fixture::with_three_segments();
    let journal = fixture.open();
    assert_eq!((journal.expired(Timestamp::UNIX_EPOCH), journal.expired(Timestamp::MAX)), (None, Some(1)));
    let mut scanned = Vec::new();
    let note = |entry: &Entry| {
        scanned.push((number(entry), entry.placed.record));
        Ok(())
    };
    journal.scan(1, note).unwrap();
    assert!(scanned.iter().map(|(n, _)| *n).eq(0..3));
    assert!(journal.reader().read(scanned[0].1).unwrap().is_some());
    assert!(matches!(journal.note_removal(2), Err(Error::Invalid(_))));
    journal.note_removal(1).and_then(|()| journal.sync()).unwrap();
    assert_eq!(journal.remove_noted().unwrap(), 2);
    assert_eq!(journal.reader().read(scanned[0].1).unwrap(), None);
    assert_eq!(journal.expired(Timestamp::MAX), Some(2));
    drop(journal);
    assert_eq!(fixture.replay().unwrap(), [3, 4, 5, 6, 7, 8]);

    let journal = fixture.open();
    fs::remove_file(fixture.path(2)).unwrap();
    assert!(journal.reader().read(Position { segment: 2, offset: 0, len: 1 }).is_err());
    drop(journal);
    fixture.assert_refused("segment 2 is missing, and retention did not");
}

#[test]
fn a_removal_that_a_crash_cut_short_can_be_repeated() {
    let fixture = Fixture::with_three_segments();
    fixture.open().shared.queue.lock().note_removal(1).unwrap();
    assert_eq!(fixture.replay().unwrap().len(), 9);
    assert_eq!(fixture.open().remove_noted().unwrap(), 2);
    assert_eq!(fixture.verify().unwrap().first_segment, 2);
}

#[test]
fn a_second_gate_and_another_key_are_refused() {
    let mut fixture = Fixture::new();
    let journal = fixture.open();
    assert!(matches!(fixture.replay(), Err(Error::InUse(_))));
    drop(journal);
    fixture.key = Arc::new(SigningKey::generate());
    fixture.assert_refused("line 1: the journal was written with the key");
}
