use proptest::{collection::vec, prelude::*, sample::subsequence};

use super::{
    kernel::{Tally, Vote, roots},
    *,
};

fn receipt() -> impl Strategy<Value = Receipt> {
    let times = prop::sample::select(vec![-4 * DAY, -3 * DAY, -2 * DAY, -9, -5, 0, 90]);
    (0..5usize, 0..4u8, times, 0..3, 0..2u8, 0..8, subsequence(vec!["x", "y"], 0..=2)).prop_map(
        |(issuer, source, seconds, verdict, check, oddity, mut subjects)| {
            let make = if verdict == 0 { fail } else { pass };
            subjects.push(SUBJECT);
            let made = make(CAST[issuer].0, &source.to_string(), seconds).check(&check.to_string()).about(&subjects);
            if oddity == 0 { made.echo() } else { Receipt { undated: oddity == 1, ..made } }
        },
    )
}

fn scenes() -> impl Strategy<Value = Scene> {
    (vec(receipt(), 1..16), any::<[bool; 3]>()).prop_map(|(receipts, [revoke, wide, fading])| {
        let scene = scene(receipts).with(|s| s.subjects.extend(wide.then(|| "x".into())));
        let freshness = Freshness { max_age: None, half_life: fading.then(|| std::time::Duration::from_secs(32)) };
        let scene = scene.with(|s| s.freshness.push(("tests".into(), freshness)));
        if revoke { scene.revoke(0) } else { scene }
    })
}

/// The greatest weight of any set of votes that share nothing.
fn brute_force(votes: &[Vote<u8>]) -> f64 {
    let Some((first, rest)) = votes.split_first() else { return 0.0 };
    let apart: Vec<_> = rest.iter().copied().filter(|v| v.source != first.source && v.domain != first.domain).collect();
    brute_force(rest).max(first.weight + brute_force(&apart))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn order_and_repeats_change_nothing(
        (scene, mixed) in scenes().prop_flat_map(|scene| {
            let twice = [&scene.dossier.receipts[..], &scene.dossier.receipts[1..]].concat();
            (Just(scene), Just(twice).prop_shuffle())
        })
    ) {
        prop_assert_eq!(scene.assess(), scene.with(|s| s.dossier.receipts = mixed).assess());
    }

    #[test]
    fn one_key_adds_at_most_one_root(scene in scenes()) {
        // The same key is also listed under a second name, in another domain.
        let scene = scene.with(|s| {
            s.issuers[3].key = s.issuers[2].key.clone();
            for receipt in s.dossier.receipts.iter_mut().filter(|r| r.issuer == "qa" && r.verdict == Verdict::Pass) {
                Arc::make_mut(receipt).key = s.issuers[2].key.id();
            }
        });
        let without = scene.clone().with(|s| s.dossier.receipts.retain(|r| r.key != s.issuers[2].key.id()));
        prop_assert!(scene.score().1 <= without.score().1 + 1);
        prop_assert!(scene.score().2 <= without.score().2 + 1);
    }

    #[test]
    fn roots_are_independent_and_as_heavy_as_brute_force_finds(
        edges in vec((0..6u8, 0..6u8, 0..5u8), 0..14), uniform in any::<bool>()
    ) {
        let weight = |quarters| if uniform { 1.0 } else { f64::from(quarters) / 4.0 };
        let votes: Vec<_> = edges.iter().map(|&(source, domain, w)| Vote { source, domain, weight: weight(w) }).collect();
        let picked: Vec<_> = roots(&votes).into_iter().map(|at| votes[at]).collect();
        let weight: f64 = picked.iter().map(|vote| vote.weight).sum();
        prop_assert_eq!(brute_force(&picked), weight);
        prop_assert_eq!(brute_force(&votes), weight);
    }

    #[test]
    fn forgetting_outlived_receipts_changes_no_result(scene in scenes(), later in 0..200i64) {
        let scene = scene.with(|s| s.now = at(later));
        let gone = outlived(&scene.dossier, at(-DAY), &Issuers::new(scene.issuers.clone()));
        let thinned = scene.clone().with(|s| s.dossier.receipts.retain(|receipt| !gone.contains(&receipt.id)));
        prop_assert_eq!((scene.score(), scene.assess().missing), (thinned.score(), thinned.assess().missing));
    }

    #[test]
    fn the_clock_changes_no_result_before_changes_at(scene in scenes()) {
        let before = scene.assess().changes_at.map_or(at(900 * DAY), |at| at - SignedDuration::from_nanos(1));
        prop_assert_eq!(scene.assess(), scene.with(|s| s.now = before).assess());
    }
}

#[test]
fn at_unit_weights_reversal_takes_half_the_margin_and_one() {
    for (ayes, noes) in (0..9usize).flat_map(|ayes| (1..9).map(move |noes| (ayes, noes))) {
        let (tally, margin) = (Tally::new(vec![1.0; ayes], vec![1.0; noes]), ayes.abs_diff(noes));
        assert_eq!((tally.flip_budget(), tally.conversions_to_reverse), (margin as f64, margin / 2 + 1));
    }
}

#[test]
fn a_very_long_augmenting_path_needs_no_deep_stack() {
    let vote = |source, domain| Vote { source, domain, weight: 1.0 };
    let chain = (0..20_000).flat_map(|n| [vote(n, n), vote(n + 1, n)]).chain([vote(0, 20_000)]);
    assert_eq!(roots(&chain.collect::<Vec<_>>()).len(), 20_001);
}
