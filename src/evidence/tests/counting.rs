use super::{Finding::*, Standing::*, *};

#[test]
fn two_independent_passes_meet_the_defaults() {
    let assessment = scene([pass("ci", "a", -5), pass("scan", "b", 0)]).assess();
    assert_eq!((assessment.finding, assessment.flip_budget, assessment.conversions_to_reverse), (Met, 2, 2));
    assert_eq!((assessment.missing, assessment.changes_at), (vec![], Some(at(DAY - 5))));
}

#[test]
fn what_is_missing_names_kinds_and_domains_but_no_conclusion() {
    let assessment = scene([pass("ci", "a", 0)]).with(|s| s.thresholds.require = vec!["scan".into()]).assess();
    let words = assessment.missing.join("\n");
    assert_eq!(assessment.finding, Wanting);
    assert!(words.contains("kind `scan`") && words.contains("1 more") && words.contains("`security`"), "{words}");
    assert!(!words.contains("pass") && !words.contains("`build`"), "{words}");
}

#[test]
fn an_echo_counts_for_nothing_on_either_side() {
    let scene = scene([pass("ci", "a", 0).echo(), fail("scan", "b", 0).echo()]);
    assert_eq!((scene.score(), scene.standings()), ((Wanting, 0, 0), vec![Echo, Echo]));
}

#[test]
fn the_latest_run_of_a_check_stands_and_at_equal_times_the_fail() {
    assert_eq!(scene([fail("ci", "a", -2), pass("ci", "b", -1)]).standings(), [Replaced, Root]);
    assert_eq!(scene([pass("ci", "a", -2), fail("ci", "b", -1)]).standings(), [Replaced, Root]);
    assert_eq!(scene([pass("ci", "a", -2), pass("ci", "b", -1)]).standings(), [Replaced, Root]);
    assert_eq!(scene([pass("ci", "a", -1), fail("ci", "b", -1)]).standings(), [Replaced, Root]);
}

#[test]
fn only_a_sound_run_of_the_same_check_replaces_a_fail() {
    let later = || pass("ci", "b", 0);
    for (other, standing) in [
        (later().check("e2e"), DomainFails),
        (later().kind("lint"), DomainFails),
        (pass("ci2", "b", 0), DomainFails),
        (later().echo(), Echo),
        (pass("ci", "b", 61), Future),
        (Receipt { undated: true, ..later() }, DomainFails),
        (Receipt { key: Digest::of(b"removed"), ..later() }, UnknownIssuer),
        (later().about(&["other"]), OtherSubject),
    ] {
        assert_eq!(scene([fail("ci", "a", -9), other]).standings(), [Root, standing]);
    }
    assert_eq!(scene([fail("ci", "a", -9), later()]).revoke(1).standings(), [Root, Revoked]);
}

#[test]
fn a_replaced_fail_stays_replaced_when_the_pass_goes_stale_or_is_spent() {
    assert_eq!(scene([fail("ci", "a", -3 * DAY), pass("ci", "b", -2 * DAY)]).standings(), [Replaced, Stale]);
    let digest = action().to_string();
    let spent = scene([fail("ci", "a", -9), pass("ci", "b", -5).about(&[SUBJECT, &digest])]);
    assert_eq!(spent.with(|s| s.dossier.spent_through = Some(at(0))).standings(), [Replaced, Spent]);
}

#[test]
fn a_pass_counts_from_a_minute_before_its_date_until_max_age() {
    assert_eq!(scene([pass("ci", "a", 60), pass("scan", "b", 1 - DAY)]).standings(), [Root, Root]);
    let outside = scene([pass("ci", "a", 61), pass("scan", "b", -DAY)]);
    assert_eq!((outside.standings(), outside.assess().changes_at), (vec![Future, Stale], Some(at(1))));
}

#[test]
fn a_fail_stands_whatever_its_date_until_revoked() {
    for seconds in [-900 * DAY, 900 * DAY] {
        assert_eq!(scene([fail("ci", "a", seconds)]).score(), (Refuted, 0, 1));
        assert_eq!(scene([fail("ci", "a", seconds)]).revoke(0).score(), (Wanting, 0, 0));
    }
}

#[test]
fn the_callers_own_domain_can_only_speak_against() {
    let own = |receipt| scene([receipt]).with(|s| s.caller_domain = Some("build")).standings();
    assert_eq!((own(pass("ci", "a", 0)), own(fail("ci", "a", 0))), (vec![OwnDomain], vec![Root]));
}

#[test]
fn a_dispatch_spends_earlier_passes_about_its_digest_only() {
    let digest = action().to_string();
    let bound = |issuer, seconds| pass(issuer, issuer, seconds).about(&[SUBJECT, &digest]);
    let scene = scene([bound("ci", -5), bound("scan", -4), pass("qa", "c", -9)]);
    assert_eq!(scene.with(|s| s.dossier.spent_through = Some(at(-5))).standings(), [Spent, Root, Root]);
}

#[test]
fn a_pass_dated_slightly_ahead_is_spent_by_the_dispatch_that_used_it() {
    let scene = scene([pass("ci", "a", 50).about(&[SUBJECT, &action().to_string()]), pass("scan", "b", 500)]);
    let through = scene.assess().spends_through(at(0));
    assert_eq!(through, at(50));
    assert_eq!(scene.with(|s| s.dossier.spent_through = Some(through)).standings(), [Spent, Future]);
}

#[test]
fn no_source_or_domain_counts_twice() {
    let source = scene([pass("ci", "a", -2), pass("scan", "a", -1)]);
    assert_eq!(source.standings(), [Root, SharesSource(source.id(0))]);
    let domain = scene([pass("ci", "a", -2), pass("ci2", "b", -1)]);
    assert_eq!(domain.standings(), [Root, SharesDomain(domain.id(0))]);
}

#[test]
fn roots_are_the_largest_independent_set_not_the_first_found() {
    assert_eq!(scene([pass("ci", "a", -3), pass("ci2", "b", -2), pass("scan", "a", -1)]).score(), (Met, 2, 0));
}

#[test]
fn todays_configuration_gives_the_domain_and_the_kinds() {
    let both = || scene([pass("ci", "a", 0), pass("scan", "b", 0)]);
    assert_eq!(both().with(|s| s.issuers[2].domain = "build".into()).score(), (Wanting, 1, 0));
    assert_eq!(both().with(|s| s.issuers[2].kinds = Some(vec!["scan".into()])).standings(), [Root, KindNotAllowed]);
    assert_eq!(both().with(|s| s.issuers[2].key = SigningKey::generate().public()).standings(), [Root, UnknownIssuer]);
}

#[test]
fn removing_an_issuer_voids_its_passes_but_not_its_fails() {
    let scene = scene([pass("ci", "a", 0), fail("scan", "b", 0)]).with(|s| s.issuers.clear());
    assert_eq!(scene.standings(), [UnknownIssuer, Root]);
}

#[test]
fn dissent_is_contested_only_when_it_is_all_that_stands_in_the_way() {
    let split = || scene([pass("ci", "a", 0), pass("scan", "b", 0), fail("qa", "c", 0).kind("e2e")]);
    assert_eq!(split().score(), (Contested, 2, 1));
    assert_eq!(split().with(|s| s.thresholds.max_against = 1).score(), (Met, 2, 1));
    assert_eq!(split().with(|s| s.thresholds.min_roots = 3).score(), (Wanting, 2, 1));
    assert_eq!(split().with(|s| s.thresholds.min_flip_budget = 2).score(), (Wanting, 2, 1));
    assert_eq!(split().with(|s| s.thresholds.min_conversions_to_reverse = 2).score(), (Wanting, 2, 1));
    assert_eq!(split().with(|s| s.thresholds.require = vec!["e2e".into()]).score(), (Refuted, 2, 1));
    assert_eq!(scene([pass("ci", "a", 0), fail("qa", "c", 0)]).score(), (Wanting, 1, 1));
}

#[test]
fn a_source_reported_both_ways_never_proceeds() {
    let scene = scene([pass("ci", "a", 0), pass("scan", "b", 0), fail("qa", "a", 0)]);
    assert_eq!(scene.with(|s| s.thresholds.max_against = 1).score(), (Wanting, 2, 1));
}

#[test]
fn a_required_kind_need_not_be_a_root() {
    let scene = scene([pass("ci", "a", -1), pass("ci", "b", 0).kind("lint"), pass("scan", "c", 0)]);
    assert_eq!(scene.with(|s| s.thresholds.require = vec!["tests".into(), "lint".into()]).score(), (Met, 2, 0));
}

#[test]
fn an_overflowed_issuer_counts_as_failing_once() {
    let flooded = scene([pass("ci", "a", 0), pass("scan", "b", 0), pass("qa", "c", 0)])
        .with(|s| s.dossier.overflowed = vec!["ci".into(), "ci".into(), "ci2".into()]);
    assert_eq!((flooded.score(), flooded.standings()), ((Contested, 2, 1), vec![DomainFails, Root, Root]));
    assert_eq!(flooded.with(|s| s.thresholds.require = vec!["tests".into()]).score(), (Refuted, 2, 1));
}

#[test]
fn with_several_subjects_a_pass_names_all_and_a_fail_any() {
    let standings = |receipts: Vec<_>| scene(receipts).with(|s| s.subjects = vec!["x".into(), "y".into()]).standings();
    let (all, some) = (pass("ci", "a", 0).about(&["x", "y"]), pass("scan", "b", 0).about(&["x"]));
    assert_eq!(standings(vec![all, some.clone(), fail("qa", "c", 0).about(&["y"])]), [Root, OtherSubject, Root]);
    assert_eq!(standings(vec![fail("scan", "c", -1).about(&["x", "y"]), some.clone()]), [Root, OtherSubject]);
    assert_eq!(standings(vec![fail("scan", "c", -1).about(&["x"]), some]), [Replaced, OtherSubject]);
    assert_eq!(scene([pass("ci", "a", 0)]).with(|s| s.subjects.clear()).standings(), [OtherSubject]);
}

#[test]
fn retention_forgets_old_passes_with_the_fails_they_replaced_but_no_standing_fail() {
    let scene = scene([
        fail("ci", "a", -9 * DAY),
        pass("ci", "b", -8 * DAY),
        fail("qa", "c", -9 * DAY).echo(),
        fail("scan", "d", -9 * DAY),
        fail("ops", "e", -9 * DAY),
        pass("ops", "f", 0),
    ]);
    let mut expected = vec![scene.id(0), scene.id(1), scene.id(2)];
    expected.sort();
    assert_eq!(outlived(&scene.dossier, at(-7 * DAY), &Issuers::new(cast())), expected);
    assert!(!outlived(&scene.dossier, at(-7 * DAY), &Issuers::default()).contains(&scene.id(0)));
}

#[test]
fn thresholds_that_can_never_be_met_say_what_to_change() {
    let issuers: Vec<_> = cast().into_iter().map(|one| Issuer { kinds: Some(vec!["tests".into()]), ..one }).collect();
    let why = |thresholds: Thresholds| thresholds.unreachable(&Issuers::new(issuers.clone()));
    let base = Thresholds::default;
    assert_eq!(why(Thresholds { min_roots: 4, min_flip_budget: 4, min_conversions_to_reverse: 3, ..base() }), None);
    assert!(why(Thresholds { min_roots: 5, ..base() }).unwrap().contains("lower `min_roots`"));
    assert!(why(Thresholds { min_conversions_to_reverse: 4, ..base() }).unwrap().contains("from 6 control"));
    assert!(why(Thresholds { require: vec!["test".into()], ..base() }).unwrap().contains("did you mean `tests`"));
}
