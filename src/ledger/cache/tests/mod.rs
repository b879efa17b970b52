mod traffic;

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rand::RngExt as _;
use serde_json::{Value, json};
use traffic::Traffic;

use super::*;
use crate::ledger::{
    Settings,
    journal::segment_path,
    record::CallState::NotRun,
    state::{Entry, entries, read},
};

#[test]
fn a_start_from_the_cache_gives_the_state_of_the_running_gate_and_of_the_whole_journal() {
    let seeds = env::var("HOLDPOINT_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let (mut resumed, mut filled) = (0, BTreeMap::new());
    for seed in 0..seeds {
        let mut site = Site::new(seed);
        for round in 0..8 {
            let ledger = site.run(120);
            if site.traffic.random.random_ratio(1, 4) {
                ledger.close();
            }
            ledger.cache.as_ref().unwrap().standing.lock().discarded = true;
            let mut live = site.describe(&ledger);
            drop(ledger);
            let (used, state) = site.compare(&format!("seed {seed}, round {round}"));
            // A start adds a checkpoint, and lists no case that retention has dropped.
            ["journal", "recently_closed"].into_iter().for_each(|part| live[part] = state[part].clone());
            for (part, value) in live.as_object().unwrap().iter().filter(|_| used) {
                assert_eq!(&state[part], value, "seed {seed}, round {round}: the running gate's {part}");
            }
            resumed += u64::from(used);
            for (part, value) in state.as_object().unwrap().iter().filter(|(part, _)| *part != OVERTAKEN) {
                *filled.entry(part.clone()).or_default() |= used && *value != json!([]) && *value != json!({});
            }
        }
        assert_eq!(site.traffic.kinds.len(), 15, "{:?}", site.traffic.kinds);
        assert!(!segment_path(&site.path(JOURNAL), 3).exists(), "retention dropped too little");
    }
    assert!(resumed >= 5 * seeds, "the cache was used {resumed} times");
    assert!(filled.values().all(|filled| *filled), "{filled:?}");
}

#[test]
fn a_file_that_is_lost_cut_short_or_changed_is_noticed() {
    let mut site = Site::new(1);
    let spoilers: [fn(&Path, Vec<u8>); 3] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, bytes| fs::write(path, &bytes[..bytes.len() - 32]).unwrap(),
        |path, mut bytes| {
            *bytes.iter_mut().nth_back(40).unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        },
    ];
    for (spoil, ending) in spoilers.iter().flat_map(|spoil| [(spoil, FILE), (spoil, ".run")]) {
        let ledger = site.run(20);
        ledger.state.lock().index.end_run();
        ledger.close();
        drop(ledger);
        let files = fs::read_dir(site.path(INDEX)).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|path| path.to_str().unwrap().ends_with(ending));
        let path = files.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        spoil(&path, fs::read(&path).unwrap());
        assert!(!site.compare(ending).0);
    }
}

#[test]
fn a_cache_of_records_that_the_journal_lacks_or_of_another_gate_is_not_used() {
    let (mut site, mut other) = (Site::new(2), Site::new(2));
    site.run(10).close();
    let (segment, cache) = (segment_path(&site.path(JOURNAL), 1), site.path(INDEX).join(FILE));
    let earlier = fs::read(&segment).unwrap();
    site.run(3).close();
    let ahead = fs::read(&cache).unwrap();
    fs::write(&segment, earlier).unwrap();
    assert!(!site.compare("ahead").0);
    site.run(6).close();
    fs::write(&cache, ahead).unwrap();
    assert!(!site.compare("diverged").0);
    site.run(1).close();
    other.run(1).close();
    fs::copy(other.path(INDEX).join(FILE), &cache).unwrap();
    assert!(!site.compare("foreign").0);
}

#[test]
fn damage_to_an_old_segment_stops_the_start_or_else_the_journal() {
    for shows in [true, false] {
        let mut site = Site::new(3);
        let (ledger, path) = (site.run(60), segment_path(&site.path(JOURNAL), 1));
        ledger.save_cache();
        fs::write(&path, fs::read_to_string(&path).unwrap().replacen("POST", "POSH", 1)).unwrap();
        if !shows {
            // As when a disk rots: the file looks as it did when it was first seen.
            ledger.cache.as_ref().unwrap().standing.lock().saved = None;
        }
        ledger.close();
        drop(ledger);
        // The check may also stop the journal before the start has ended.
        if !shows && let Ok(ledger) = Ledger::open(site.settings()) {
            let pause = || std::thread::sleep(Duration::from_millis(10));
            let failure = (0..4000).find_map(|_| (pause(), ledger.failure()).1);
            assert!(failure.unwrap().contains("00000001.jsonl"));
            assert!(ledger.note_configuration(crate::action::Digest::of(b"")).is_err());
            ledger.close();
        }
        let error = Ledger::open(site.settings()).err().unwrap().to_string();
        assert!(error.contains("00000001.jsonl, line") && error.contains("it was changed"), "{error}");
    }
}

/// Names that lead to a call which yields to a rival: it did not run, a later one was sent, or no warning of it is owed.
/// Once retention has dropped the rival, the whole journal gives it the name, which a gate that never stopped does not.
const OVERTAKEN: &str = "overtaken";

struct Site {
    dir: tempfile::TempDir,
    clock: Arc<Mutex<Timestamp>>,
    traffic: Traffic,
}

impl Site {
    const RETENTION: Duration = Duration::from_secs(3 * 3600);

    fn new(seed: u64) -> Self {
        let clock = Arc::new(Mutex::new(Timestamp::UNIX_EPOCH));
        Self { dir: tempfile::tempdir().unwrap(), clock, traffic: Traffic::new(seed) }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn settings(&self) -> Settings {
        let (clock, mut settings) = (self.clock.clone(), Settings::embedded(self.dir.path(), Self::RETENTION));
        let uptime = clock.clone();
        settings.journal.uptime = Arc::new(move || uptime.lock().duration_since(Timestamp::UNIX_EPOCH).unsigned_abs());
        (settings.journal.clock, settings.journal.segment_bytes) = (Arc::new(move || *clock.lock()), 20_000);
        settings
    }

    /// Opens the ledger and writes in it, a step a minute. To drop it unclosed leaves the cache as a kill does.
    fn run(&mut self, steps: usize) -> Arc<Ledger> {
        let ledger = Ledger::open(self.settings()).unwrap();
        self.traffic.resume(&ledger);
        for _ in 0..steps {
            *self.clock.lock() += SignedDuration::from_mins(1);
            self.traffic.step(&ledger);
            match self.traffic.random.random_range(0..200) {
                0..5 => ledger.save_cache(),
                5..9 => ledger.expire(Self::RETENTION, Self::RETENTION, &Default::default()).unwrap(),
                9 => ledger.state.lock().index.end_run(),
                _ => {}
            }
        }
        ledger
    }

    /// Starts here, and in a copy that has no index. Gives whether the cache was used, and the state of both.
    #[track_caller]
    fn compare(&self, when: &str) -> (bool, Value) {
        let copy = tempfile::tempdir().unwrap();
        fs::create_dir(copy.path().join(JOURNAL)).unwrap();
        let segments =
            fs::read_dir(self.path(JOURNAL)).unwrap().map(|it| Path::new(JOURNAL).join(it.unwrap().file_name()));
        for name in segments.chain(["gate.key".into(), "gate.secret".into()]) {
            fs::copy(self.dir.path().join(&name), copy.path().join(name)).unwrap();
        }
        let ((used, state), (_, whole)) = (self.start(self.dir.path()), self.start(copy.path()));
        for (part, value) in whole.as_object().unwrap().iter().filter(|(part, _)| *part != OVERTAKEN) {
            assert_eq!(&state[part], value, "{when}: {part}");
        }
        (used, state)
    }

    fn start(&self, dir: &Path) -> (bool, Value) {
        let identity = Identity::open(dir, Identity::lock(dir).unwrap()).unwrap();
        let (cache, settings) = (Cache::new(dir, &identity), self.settings());
        let (journal, state) = cache.start(&identity, settings.journal).unwrap();
        let used = cache.standing.lock().saved.is_some();
        (used, self.describe(&Ledger::new(journal, state, identity, settings.on_case, None)))
    }

    /// All that a ledger knows, but for what has run out, and counters that only tell that something has changed.
    fn describe(&self, ledger: &Ledger) -> Value {
        ledger.tidy();
        let mut state = ledger.state.lock();
        state.grants.forget(ledger.now());
        state.open_per_caller.retain(|_, open| *open > 0);
        let mut all = json!(Saved::of(&state).unwrap().0);
        all["grants"]["revision"].take();
        let ids =
            self.traffic.ids.iter().flat_map(|&id| [Entry::Warned(id), Entry::ClosedCase(id), Entry::Readback(id)]);
        let mut last_sent: BTreeMap<_, _> = ids.map(|entry| (entry.name(), Timestamp::MIN)).collect();
        for (call, entry) in self.traffic.calls.iter().flat_map(|call| entries(call).map(move |it| (call, it))) {
            let sent = last_sent.entry(entry.name()).or_insert(call.sent_at);
            *sent = call.sent_at.max(*sent);
        }
        for (name, sent) in last_sent {
            let Some(position) = state.index.get(&name).unwrap() else { continue };
            let holder = (sent > Timestamp::MIN).then(|| read(ledger.journal.reader(), position).unwrap());
            let overtaken = holder.and_then(|it| it.call).is_some_and(|call| {
                // A call of which no warning is owed holds its intent's place only for want of a rival.
                let owed = call.lost == Some(true) && state.find(&Entry::Warned(call.id)).unwrap().is_none();
                let idle = !owed && call.intents.iter().any(|intent| Entry::LostIntent(*intent).name() == name);
                call.sent_at < sent || call.state == NotRun || idle
            });
            all[if overtaken { OVERTAKEN } else { "index" }][const_hex::encode(name)] = json!(position);
        }
        drop(state);
        let dossier = ledger.dossier(&["s0", "s1", "s2", "s3"].map(String::from));
        all["receipts"] = json!([json!(dossier.receipts), json!(dossier.overflowed)]);
        (all["pins"], all["pauses"]) = (json!(ledger.pins("ops", false)), json!(ledger.pauses()));
        (all["passkeys"], all["open"]) = (json!(ledger.passkeys()), json!(ledger.open_cases()));
        all["held_tools"] = json!(*ledger.held_tools);
        all["journal"] = json!(json!(ledger.journal.bookmark()).to_string());
        sort(&mut all);
        all["recently_closed"] = json!(ledger.recently_closed());
        all
    }
}

fn sort(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.sort_keys();
            members.values_mut().for_each(sort);
        }
        Value::Array(items) => {
            items.iter_mut().for_each(sort);
            items.sort_by_cached_key(Value::to_string);
        }
        _ => {}
    }
}
