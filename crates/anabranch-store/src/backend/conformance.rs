//! The behaviour that the layers above rely on, as checks to run against any back end.

use std::sync::Arc;
use std::time::Duration;

use super::{Backend, Object, ObjectId, Outcome, Swap, Write};
use crate::Result;

/// Runs every check on a new, empty back end from `create`.
///
/// # Panics
/// If the back end breaks the contract.
pub fn run(create: impl Fn() -> Arc<dyn Backend>) -> Result<()> {
    objects_come_back_until_dropped(&*create())?;
    records_swap_only_from_the_expected_value(&*create())?;
    a_fence_stops_a_swap(&*create())?;
    racing_swaps_lose_no_update(&*create())?;
    locks_exclude_and_release(&*create())
}

fn swap(name: &str, expected: Option<&[u8]>, new: Option<&[u8]>) -> Write {
    let swap = Swap {
        name: name.to_owned(),
        expected: expected.map(<[u8]>::to_vec),
        new: new.map(<[u8]>::to_vec),
    };
    Write { swap: Some(swap), durable: true, ..Write::default() }
}

fn objects_come_back_until_dropped(backend: &dyn Backend) -> Result<()> {
    let object = |batch, slot: u16| Object {
        id: ObjectId::new(batch, slot),
        bytes: vec![slot as u8; usize::from(slot) * 997 % 40_000],
    };
    // Out of order, and with a hole that a later batch fills.
    let mut all = Vec::new();
    for batch in [9, 2, 5] {
        let objects: Vec<_> = (0..100).rev().map(|slot| object(batch, slot)).collect();
        all.extend(objects.clone());
        assert_eq!(backend.write(Write { objects, ..Write::default() })?, Outcome::Done);
    }
    all.sort_by_key(|object| object.id);
    let ids: Vec<_> = all.iter().map(|object| object.id).collect();
    assert_eq!(backend.list_objects()?, ids);
    for absent in [ObjectId::new(1, 0), ObjectId::new(2, 100), ObjectId::new(10, 0)] {
        assert_eq!(backend.read_object(absent)?, None);
    }

    let full_size = backend.stored_bytes()?;
    let (dead, live): (Vec<_>, Vec<_>) =
        ids.iter().partition(|id| id.batch() == 5 || id.slot() % 3 != 1);
    backend.drop_objects(&dead)?;
    backend.drop_objects(&dead)?;
    backend.reclaim(true)?;
    assert_eq!(backend.list_objects()?, live);
    assert!(backend.stored_bytes()? < full_size / 2);
    let reopened = backend.reopen()?;
    for object in all {
        let expected = live.contains(&object.id).then_some(object.bytes);
        assert_eq!(backend.has_object(object.id)?, expected.is_some());
        assert_eq!(reopened.read_object(object.id)?, expected);
    }
    backend.verify()
}

fn records_swap_only_from_the_expected_value(backend: &dyn Backend) -> Result<()> {
    assert_eq!(backend.write(swap("a/1", Some(b""), Some(b"x")))?, Outcome::Lost);
    assert_eq!(backend.write(swap("a/1", None, Some(b"x")))?, Outcome::Done);
    assert_eq!(backend.write(swap("a/1", None, Some(b"y")))?, Outcome::Lost);
    assert_eq!(backend.write(swap("a/1", Some(b"y"), None))?, Outcome::Lost);
    assert_eq!(backend.read_record("a/1")?, Some(b"x".to_vec()));

    for name in ["a", "a/\u{10ffff}é", "a0", "a_1", "A/1"] {
        assert_eq!(backend.write(swap(name, None, Some(b"")))?, Outcome::Done);
    }
    let names: Vec<_> = backend.list_records("a/")?.into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["a/1", "a/\u{10ffff}é"]);
    assert_eq!(backend.list_records("")?.len(), 6);
    let odd = ["b/", "b/..", "b//=41", &format!("b/{}", "é".repeat(127))];
    for name in odd {
        assert_eq!(backend.write(swap(name, None, Some(b"")))?, Outcome::Done);
    }
    assert!(backend.list_records("b")?.iter().map(|it| &it.0).eq(odd));

    assert_eq!(backend.write(swap("a/1", Some(b"x"), None))?, Outcome::Done);
    assert_eq!(backend.read_record("a/1")?, None);

    let object = Object { id: ObjectId::new(1, 0), bytes: vec![1] };
    let lost = Write { objects: vec![object.clone()], ..swap("a/1", Some(b"x"), Some(b"z")) };
    assert_eq!(backend.write(lost)?, Outcome::Lost);
    assert_eq!(backend.read_object(object.id)?, Some(object.bytes));
    Ok(())
}

fn a_fence_stops_a_swap(backend: &dyn Backend) -> Result<()> {
    let fenced = Write { fence: Some("lease".into()), ..swap("a", None, Some(b"x")) };
    assert_eq!(backend.write(fenced.clone())?, Outcome::Fenced);
    assert_eq!(backend.read_record("a")?, None);
    assert_eq!(backend.write(swap("lease", None, Some(b"")))?, Outcome::Done);
    assert_eq!(backend.write(fenced)?, Outcome::Done);
    backend.enforce_fences(&["a"])?;
    assert_eq!(backend.write(swap("a", Some(b"x"), Some(b"y")))?, Outcome::Done);
    Ok(())
}

fn racing_swaps_lose_no_update(backend: &dyn Backend) -> Result<()> {
    let append = |byte: u8| -> Result<()> {
        let handle = backend.reopen()?;
        let mut appended = 0;
        while appended < 25 {
            let old = handle.read_record("log")?;
            let new = [old.as_deref().unwrap_or_default(), &[byte]].concat();
            if handle.write(swap("log", old.as_deref(), Some(&new)))? == Outcome::Done {
                appended += 1;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|byte| scope.spawn(move || append(byte)));
        writers.into_iter().try_for_each(|writer| writer.join().expect("no writer panics"))
    })?;
    assert_eq!(backend.read_record("log")?.map(|log| log.len()), Some(100));
    Ok(())
}

fn locks_exclude_and_release(backend: &dyn Backend) -> Result<()> {
    let held = backend.lock("a", Duration::ZERO)?;
    assert!(held.is_some());
    assert!(backend.lock("a", Duration::from_millis(10))?.is_none());
    assert!(backend.lock("b", Duration::ZERO)?.is_some());
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| backend.lock("a", Duration::MAX));
        drop(held);
        assert!(waiter.join().expect("the waiter does not panic")?.is_some());
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::backend::{FileBackend, MemoryBackend};

    #[test]
    fn memory_conforms() {
        run(|| Arc::new(MemoryBackend::default())).unwrap();
    }

    #[test]
    fn file_conforms() {
        let (folder, count) = (tempfile::tempdir().unwrap(), Cell::new(0));
        run(|| {
            let path = folder.path().join(format!("{}.db", count.replace(count.get() + 1)));
            Arc::new(FileBackend::open(&path, true, Duration::from_secs(60)).unwrap())
        })
        .unwrap();
    }
}
