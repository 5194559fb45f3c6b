use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::assert_reads_format_1;
use super::shapes::check;
use super::types::{ENUMS, STRUCTURES};
use crate::audit::{Log, StoredSegment, Trail};
use crate::backend::{Backend, MemoryBackend};
use crate::checksum::seal;
use crate::gc::{Announcement, Answer};
use crate::history::{Ref, Replacements, Reset, Version, records};
use crate::store::Settings;
use crate::{Commit, Cursor, ErrorKind, Event, Position, RangeSet, decode, fixed};

#[test]
fn the_stored_types_read_format_1() {
    assert_reads_format_1::<Commit>("Commit");
    assert_reads_format_1::<Version>("Version");
    assert_reads_format_1::<Ref>("Ref");
    assert_reads_format_1::<Reset>("Reset");
    assert_reads_format_1::<Cursor>("Cursor");
    assert_reads_format_1::<Replacements>("Replacements");
    assert_reads_format_1::<Settings>("Settings");
    assert_reads_format_1::<RangeSet>("Vec<(i64, i64)>");
    assert_reads_format_1::<Event>("Event");
    assert_reads_format_1::<Trail>("Trail");
    assert_reads_format_1::<Log>("AuditLog");
    assert_reads_format_1::<StoredSegment<'_>>("Segment");
    assert_reads_format_1::<Announcement>("Announcement");
    assert_reads_format_1::<Answer>("Answer");
}

#[test]
fn no_type_can_be_taken_for_another() {
    for types in [STRUCTURES, ENUMS] {
        for (index, one) in types.iter().enumerate() {
            for other in &types[..index] {
                let differs = one.members.iter().zip(other.members).any(|(a, b)| a.0 != b.0);
                assert!(differs, "{} and {}", one.name, other.name);
            }
        }
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum Mode {
    First,
    #[default]
    Second,
}

/// `Quota` and `Direction`, as a later release may have them.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Grown {
    forks: Option<u64>,
    bytes: Option<u64>,
    #[serde(default)]
    rows: Option<u64>,
    #[serde(default)]
    mode: Mode,
}

#[derive(Debug, PartialEq, Deserialize)]
enum GrownEnum {
    ToDelta(Option<Vec<String>>, #[serde(default)] u64),
    FromDelta(String, Vec<String>),
    FromPostgres,
}

#[test]
fn types_that_have_grown_still_read_format_1() {
    assert_reads_format_1::<(Grown, GrownEnum)>("(Quota, Direction)");
    let stored = fixed::encode(&((Some(3u64), None::<u64>), (0u32, Some(vec!["t"])), 9u8));
    let quota = Grown { forks: Some(3), ..Grown::default() };
    let direction = GrownEnum::ToDelta(Some(vec!["t".into()]), 0);
    assert_eq!(decode::<(Grown, GrownEnum, u8)>(&stored).unwrap(), (quota, direction, 9));
}

#[test]
fn any_other_change_of_a_type_is_caught() {
    macro_rules! caught {
        ($($shape:literal, $why:literal: $keyword:ident $members:tt)*) => {$({
            #[derive(Deserialize)]
            #[expect(dead_code)]
            $keyword Changed $members
            let error = check::<Changed>($shape).unwrap_err().to_string();
            assert!(error.contains($why), "{error}");
        })*};
    }
    caught! {
        "Quota", "no type of format 1": struct { bytes: Option<u64>, forks: Option<u64> }
        "Quota", "no type of format 1": struct { forks: Option<u64>, rows: u64, bytes: Option<u64> }
        "Quota", "no type of format 1": struct { forks: Option<u64> }
        "Quota", "is now Option<u64>,Option<i64>": struct { forks: Option<u64>, bytes: Option<i64> }
        "Quota", "invalid length 2": struct { forks: Option<u64>, bytes: Option<u64>, mode: Mode }
        "Protection", "no type of format 1": enum { Kept, Frozen(u8), MergesOnly }
        "Direction", "Direction::FromDelta was": enum { ToDelta(Option<Vec<String>>), FromDelta(String) }
    }
}

#[test]
fn a_record_is_swapped_by_its_value_whatever_its_bytes() {
    let backend = MemoryBackend::default();
    let stored = seal(xxh3_64(b"quota"), fixed::encode(&(Some(3u64), None::<u64>)));
    assert!(records::swap_bytes(&backend, "quota", None, Some(stored), false).unwrap());
    let [three, four] = [3, 4].map(|forks| Grown { forks: Some(forks), ..Grown::default() });
    assert!(!records::replace(&backend, "quota", Some(&four), Some(&three)).unwrap());
    assert!(records::replace(&backend, "quota", Some(&three), Some(&four)).unwrap());
    assert_eq!(records::read(&backend, "quota").unwrap(), Some(four));
}

#[test]
fn a_record_with_an_unknown_field_is_not_written_over() {
    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Older {
        forks: Option<u64>,
        bytes: Option<u64>,
    }
    let backend = MemoryBackend::default();
    let newer = Grown { rows: Some(1), ..Grown::default() };
    assert!(records::replace(&backend, "quota", None, Some(&newer)).unwrap());
    let before = backend.read_record("quota").unwrap();
    let modified =
        records::modify(&backend, "quota", false, |it: &mut Older| Ok(it.forks.replace(1)));
    let deleted = records::replace(&backend, "quota", Some(&Older::default()), None);
    assert_eq!([modified.unwrap_err().kind(), deleted.unwrap_err().kind()], [ErrorKind::Format; 2]);
    assert_eq!(backend.read_record("quota").unwrap(), before);
}

/// Delta tables hold these, so a round that the old release began must get the same one.
#[test]
fn a_position_keeps_its_fingerprint() {
    let stored = fixed::encode(&(5u64, Some(1u64 << 16), None::<u64>, Some(7u64)));
    assert_eq!(decode::<Position>(&stored).unwrap().fingerprint(), xxh3_64(&stored));
}
