//! Against real servers, which `python -m support.storage cargo test` starts.

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Clock, ForkOptions, Options, Timestamp};
use anabranch_store::backend::conformance;
use anabranch_store::{SystemClock, random_u64};

/// Runs `test` with a maker of URLs that hold a new database.
fn on(variable: &str, test: fn(&dyn Fn() -> String)) {
    let Ok(start) = std::env::var(variable) else {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "a skip is a failure under CI");
        return eprintln!("skipped: {variable} names no server");
    };
    test(&|| {
        let url = format!("{start}t{:x}", random_u64());
        assert!(anabranch_backends::create(&url, None).unwrap());
        assert!(!anabranch_backends::create(&url, None).unwrap());
        url
    });
}

fn conforms(new: &dyn Fn() -> String) {
    conformance::run(|| anabranch_backends::backend(&new()).unwrap()).unwrap();
}

struct Skewed(fn(Timestamp, Duration) -> Timestamp);

impl Clock for Skewed {
    fn now(&self) -> Timestamp {
        self.0(SystemClock.now(), Duration::from_secs(30 * 86_400))
    }
}

fn a_wrong_clock_expires_nothing_early(new: &dyn Fn() -> String) {
    let url = new();
    let open = |skew| {
        let mut options = Options::default();
        options.clock = Arc::new(Skewed(skew));
        anabranch_backends::open(&url, options, None).unwrap()
    };
    let (slow, fast) = (open(Timestamp::minus), open(Timestamp::plus));
    let (name, ttl) = (Some("trial".to_owned()), Some(Duration::from_secs(3600)));
    let fork = slow.main().fork_with(ForkOptions { name, ttl, at: None }).unwrap();
    fork.execute("create table t (a)", ()).unwrap();
    fast.gc().unwrap();
    fast.branch("trial").unwrap().execute("insert into t values (1)", ()).unwrap();
    let minute = Duration::from_secs(60);
    let around_now = SystemClock.now().minus(minute)..SystemClock.now().plus(minute);
    assert!(fork.log(Some(2)).unwrap().iter().all(|commit| around_now.contains(&commit.time)));
    slow.check().unwrap();
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn postgres() {
                super::on("ANABRANCH_TEST_POSTGRES", super::$test);
            }

            #[test]
            fn s3() {
                super::on("ANABRANCH_TEST_S3", super::$test);
            }
        }
    )*};
}

on_both!(conforms, a_wrong_clock_expires_nothing_early);
