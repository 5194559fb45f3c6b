use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::backend::ObjectId;
use crate::{CommitId, VersionId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Old {
    name: String,
    kinds: Vec<OldKind>,
    count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum OldKind {
    Unit,
    One(u8),
    Two(u8, String),
    Named { size: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct New {
    name: String,
    kinds: Vec<NewKind>,
    count: u64,
    #[serde(default)]
    note: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum NewKind {
    Unit {
        #[serde(default)]
        flag: bool,
    },
    One(u8, #[serde(default)] i64),
    Two(u8, String, #[serde(default)] Vec<u8>),
    Named {
        size: u32,
        #[serde(default)]
        unit: String,
    },
    Added(f64, Duration, u128),
}

/// The same value before and after its types grew.
fn both(number: u8) -> (Old, New) {
    let (name, text, size) = ("a".to_owned(), || "b".repeat(number.into()), number.into());
    let kinds = vec![
        OldKind::Unit,
        OldKind::One(number),
        OldKind::Two(number, text()),
        OldKind::Named { size },
    ];
    let old = Old { name: name.clone(), kinds, count: number.into() };
    let kinds = vec![
        NewKind::Unit { flag: false },
        NewKind::One(number, 0),
        NewKind::Two(number, text(), Vec::new()),
        NewKind::Named { size, unit: String::new() },
    ];
    (old, New { name, kinds, count: number.into(), ..New::default() })
}

/// Each has one thing that `Old` has no place for.
fn beyond_old() -> Vec<New> {
    let kinds = [
        NewKind::Unit { flag: true },
        NewKind::One(0, -1),
        NewKind::Two(0, String::new(), vec![0]),
        NewKind::Named { size: 0, unit: "m".into() },
        NewKind::Added(0.0, Duration::ZERO, u128::MAX),
    ];
    let mut all = kinds.map(|kind| New { kinds: vec![kind], ..New::default() }).to_vec();
    all.push(New { note: Some(String::new()), ..New::default() });
    all.push(New { labels: [(String::new(), 0)].into(), ..New::default() });
    all
}

#[test]
fn types_that_have_grown_read_old_bytes_and_old_types_read_what_leaves_the_growth_unset() {
    for (old, new) in [0, 200].map(both) {
        assert_eq!(decode::<New>(&encode(&old)).unwrap(), new);
        assert_eq!(decode::<Old>(&encode(&new)).unwrap(), old);
        assert_eq!(message::take(&message::encode(&old)).unwrap(), (new.clone(), &[][..]));
        assert_eq!(message::take(&message::encode(&new)).unwrap(), (old, &[][..]));
    }
}

#[test]
fn what_a_reader_does_not_know_is_refused_and_named() {
    for new in beyond_old() {
        assert_eq!(decode::<New>(&encode(&new)).unwrap(), new);
        let name = if new.kinds.is_empty() { "Old has" } else { "OldKind has" };
        let stored = decode::<Old>(&encode(&new)).unwrap_err();
        let sent = message::take::<Old>(&message::encode(&new)).unwrap_err();
        assert_eq!((stored.kind(), sent.kind()), (ErrorKind::Format, ErrorKind::InvalidInput));
        assert!(stored.message().contains(name) && sent.message().contains(name), "{stored}");
    }
}

#[test]
fn a_default_that_is_not_zero_is_kept_apart_from_zero() {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    enum Mode {
        First,
        #[default]
        Second,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Grown(u8, u8, #[serde(default)] Mode);
    #[derive(Serialize)]
    struct Before(u8, u8);

    assert_eq!(decode::<Grown>(&encode(&Before(0, 0))).unwrap(), Grown(0, 0, Mode::Second));
    let first = Grown(0, 0, Mode::First);
    assert_eq!(decode::<Grown>(&encode(&first)).unwrap(), first);
}

#[test]
fn the_bytes_are_as_documented() {
    let old = Old {
        name: "a".into(),
        kinds: vec![OldKind::One(7), OldKind::Two(8, "".into())],
        count: 0,
    };
    assert_eq!(encode(&old), [0x80, 0, 2, 1, b'a', 2, 1 << 2 | 1, 7, 2 << 2 | 2, 1, 8]);
}

#[test]
fn messages_follow_each_other() {
    let (old, new) = both(0);
    let bytes = message::encode(&(&old, (), &new));
    assert_eq!(bytes, [message::encode(&old), message::encode(&new)].concat());
    let (first, rest) = message::take::<Old>(&bytes).unwrap();
    assert_eq!((first, message::take(rest).unwrap()), (old, (new, &[][..])));
}

#[test]
fn damaged_bytes_never_panic_and_cut_ones_never_decode() {
    let mut rng = fastrand::Rng::with_seed(1);
    for bytes in beyond_old().iter().chain([&both(3).1]).map(encode) {
        assert!((0..bytes.len()).all(|length| decode::<New>(&bytes[..length]).is_err()));
        assert!(decode::<New>(&[&bytes[..], &[0]].concat()).is_err());
        for _ in 0..500 {
            let mut damaged = bytes.clone();
            damaged[rng.usize(..bytes.len())] = rng.u8(..);
            if let Ok(value) = decode::<New>(&damaged) {
                assert_eq!(encode(&decode::<New>(&encode(&value)).unwrap()), encode(&value));
            }
        }
    }
}

#[test]
fn an_id_that_can_name_no_object_is_damage() {
    for bits in [0u64, 1 << 48] {
        assert!(decode::<VersionId>(&encode(&bits)).is_err());
        assert!(decode::<CommitId>(&encode(&bits)).is_err());
    }
    assert!(decode::<ObjectId>(&encode(&7u64)).is_err());
    assert_eq!(decode::<ObjectId>(&encode(&(1u64 << 16))).unwrap(), ObjectId::new(1, 0));
}
