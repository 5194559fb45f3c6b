//! SQLite has its math functions only if it was compiled with them. Our `.cargo/config.toml` asks for
//! that, but cargo does not read it for a program in another workspace, and a crate cannot pass a
//! flag to its dependency. Such a program works until it calls one, and is then told what to set.

use anabranch_store::Error;

const MATH_FUNCTIONS: &str = "acos acosh asin asinh atan atan2 atanh ceil ceiling cos cosh degrees \
    exp floor ln log log10 log2 mod pi pow power radians sin sinh sqrt tan tanh trunc";

pub(super) fn explain_missing_function(error: Error) -> Error {
    // SQLite says the second of a function in a stored definition.
    let missing = ["no such function: ", "unknown function: "]
        .iter()
        .find_map(|words| Some(error.message().split_once(words)?.1.trim_end_matches("()")));
    if !missing
        .is_some_and(|it| MATH_FUNCTIONS.split(' ').any(|name| name.eq_ignore_ascii_case(it)))
    {
        return error;
    }
    let message = format!(
        "{}; this program was built without SQLite's math functions, so build it with the \
         environment variable LIBSQLITE3_FLAGS=-DSQLITE_ENABLE_MATH_FUNCTIONS, for example under \
         [env] in its .cargo/config.toml",
        error.message().split(';').next().unwrap_or_default()
    );
    Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use anabranch_store::ErrorKind;

    use super::*;

    #[test]
    fn our_build_has_the_math_functions_and_another_is_told_the_flag() {
        let db = rusqlite::Connection::open_in_memory().unwrap();
        let mut is_built_in =
            db.prepare("SELECT 1 FROM pragma_function_list WHERE name = ?").unwrap();
        let names_flag = |message: String| {
            let error = explain_missing_function(Error::new(ErrorKind::Sql, message));
            error.message().contains("LIBSQLITE3_FLAGS")
        };
        for name in MATH_FUNCTIONS.split(' ') {
            assert!(is_built_in.exists([name]).unwrap(), "{name}");
            assert!(names_flag(format!("no such function: {}", name.to_uppercase())));
            assert!(names_flag(format!("unknown function: {name}()")));
        }
        assert!(!names_flag("no such function: median_of".into()));
    }
}
