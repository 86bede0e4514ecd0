use super::choice::{Advice, choose};
use super::segments::prefixes_of;
use super::sketch::{Counts, Sketch};

/// Each pattern stands for 40 keys, with a number in place of `#`, and comes with each key's reads and writes.
fn advice_for(patterns: &[(&str, u64, u64)]) -> Advice {
    let sketch = Sketch::new().unwrap();
    for &(pattern, reads, writes) in patterns {
        for number in 0..40 {
            let key = pattern.replace('#', &number.to_string());
            sketch.add(0, key.as_bytes(), Counts { reads, writes, ..Counts::default() }, 1);
        }
    }
    choose(sketch.groups(0))
}

fn lists(advice: &Advice) -> [String; 2] {
    [&advice.prefixes, &advice.exclude].map(|list| String::from_utf8(list.join(&b","[..])).unwrap())
}

#[test]
fn a_key_is_in_a_group_for_each_leading_segment() {
    let groups =
        |key: &str| prefixes_of(key.as_bytes()).map(|prefix| prefix.escape_ascii().to_string()).collect::<Vec<_>>();
    assert_eq!(groups("wp:post_meta::7"), ["wp:", "wp:post_", "wp:post_meta::"]);
    assert_eq!(groups("salt$1:wp:7"), ["salt"]);
    assert_eq!(groups("a:b,c:d"), ["a:"]);
    assert_eq!(groups(&"x".repeat(80)), ["x".repeat(55)]);
    assert!(["", "plain", "ends:", ":", "\0:a"].iter().all(|key| groups(key).is_empty()));
}

#[test]
fn the_widest_good_group_is_chosen_and_the_bad_ones_under_it_are_excluded() {
    let site = [("app:page:#", 90, 1), ("app:menu:#", 50, 0), ("app:views:#", 1, 30), ("app:lock:#", 40, 1)];
    assert_eq!(lists(&advice_for(&site)), ["app:", "app:lock:,app:views:"]);
    assert_eq!(lists(&advice_for(&[("my_app:#", 9, 1), ("sess_#", 9, 1), ("log:#", 1, 1)])), ["my_app:", ""]);
    assert_eq!(lists(&advice_for(&[("app:#", 0, 90), ("app:menu:#", 50, 0)])), ["app:menu:", ""]);
    assert_eq!(lists(&advice_for(&[("app:#", 900, 0), ("app:new:#", 1, 1), ("app:block:#", 9, 0)])), ["app:", ""]);
}

#[test]
fn a_segment_that_may_be_personal_is_not_shown() {
    let advice = advice_for(&[
        ("user:name#:cart", 500, 0),
        ("user:name#:lock:a", 5, 0),
        ("user:lock:all", 5, 0),
        ("user:lock:ann:#", 500, 0),
        ("user:ann@example.com:#", 500, 0),
        ("user:k3j4h5g6f7d8s9a0q1w2e3r4t5:#", 500, 0),
        ("user:rare:#", 1, 0),
    ]);
    let shown: Vec<_> = advice.groups.iter().map(|group| &group.prefix[..]).collect();
    assert_eq!(shown, [&b"user:"[..], b"user:lock:"]);
}

#[test]
fn busy_groups_keep_their_counts_among_very_many_rare_ones() {
    let sketch = Sketch::new().unwrap();
    let read = Counts { reads: 1, ..Counts::default() };
    for number in 0..100_000 {
        sketch.add(0, format!("rare{number}:key").as_bytes(), read, 1);
        sketch.add(0, format!("busy{}:{number}", number % 10).as_bytes(), read, 1);
    }
    let groups = sketch.groups(0);
    assert_eq!(groups.len(), 10);
    assert!(groups.iter().all(|group| (9_000..=10_000).contains(&group.counts.reads)));
    assert!(sketch.groups(1).is_empty());
}
