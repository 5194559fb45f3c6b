//! Changes to the schema, against rows and against each other.

use anabranch::ErrorKind::Constraint;

use crate::harness::*;
use crate::support::Sql as _;

const T: &str = "create table t (id integer primary key, a, b); insert into t values (1, 10, 'x'), (2, 20, 'y');";
const ALL: &str = "select * from t order by 1";
const NAMES: &str = "select name from sqlite_schema where name not like 'sqlite%' order by 1";
const EDIT: &str = "update t set a = 11 where id = 1; insert into t (id, a, b) values (3, 30, 'z')";
const OBJECTS: &str =
    "create index i on t (a); create view v as select a from t; create table u (k primary key);
    create trigger g after insert on t begin insert into u values (new.a); end;";
const LOG: &str = "create trigger g after insert on t begin insert into u values (new.a); end";

fn rebuild(definition: &str, select: &str) -> String {
    format!(
        "create table new {definition}; insert into new select {select} from t; drop table t; alter table new rename to t;"
    )
}

cases! {
    a_new_column_gives_its_default_to_the_other_sides_rows: T, "alter table t add c default 5; update t set c = 6 where id = 1", EDIT => Gives(ALL, "1|11|x|6 2|20|y|5 3|30|z|5");
    filling_a_new_column_conflicts_with_a_delete: T, "alter table t add c; update t set c = 6 where id = 1", "delete from t" => Stops("delete");
    different_new_columns_both_stay: T, "alter table t add c default 1", "alter table t add d; update t set d = id" => Gives("select c, d from t", "1|1 1|2");
    one_new_column_merges_by_cell: T, "alter table t add c int; update t set c = 1 where id = 1", "ALTER TABLE t ADD c  INT; update t set c = 2 where id = 2" => Gives("select c from t", "1 2");
    different_new_objects_all_stay: T, OBJECTS, "create index j on t (b); create view w as select 1; create table s (x)" => Gives(NAMES, "g i j s t u v w");
    identical_new_objects_agree: T, format!("{OBJECTS} insert into u values (1)"), format!("{OBJECTS} insert into u values (2)") => Gives("select * from u order by 1", "1 2");
    one_new_table_gives_different_ids: T, "create table u (id integer primary key, v); insert into u (v) values (1)", "create table u (id integer primary key, v); insert into u (v) values (2)" => Gives("select v from u order by 1", "1 2");
    one_name_for_different_columns_conflicts: T, "alter table t add c text", "alter table t add c integer" => Stops("schema");
    one_name_for_different_tables_conflicts: T, "create table u (a)", "create table u (b)" => Stops("schema");
    one_name_for_different_indexes_conflicts: T, "create index i on t (a)", "create index i on t (b)" => Stops("schema");
    one_name_for_a_table_and_a_view_conflicts: T, "create table u (a)", "create view u as select 1" => Stops("schema");
    one_name_for_an_index_and_a_view_conflicts: T, "create index u on t (a)", "create view u as select 1" => Stops("schema");
    dropping_an_edited_column_conflicts: T, "alter table t drop a", "update t set a = 0 where id = 1" => Stops("schema");
    dropping_an_untouched_column_is_clean: T, "alter table t drop a", "update t set b = 'z' where id = 1; insert into t (id) values (3)" => Gives(ALL, "1|z 2|y 3|null");
    dropping_and_adding_a_column_is_no_rename: T, "alter table t drop b; alter table t add c; update t set c = iif(id = 1, 'x', 'y')", "update t set b = 'z' where id = 1" => Stops("schema");
    dropping_an_edited_table_conflicts: T, "drop table t", EDIT => Stops("schema");
    dropping_an_untouched_table_is_clean: format!("{T} {OBJECTS}"), "drop view v; drop table t", "insert into u values (1)" => Gives(NAMES, "u");
    a_renamed_column_takes_the_other_sides_edits: T, "alter table t rename a to n", EDIT => Gives("select n from t", "11 20 30");
    a_renamed_table_takes_the_other_sides_edits: T, "alter table t rename to s", EDIT => Gives("select a from s", "11 20 30");
    swapped_names_take_the_right_edits: T, "alter table t rename a to c; alter table t rename b to a; alter table t rename c to b", EDIT => Gives("select b, a from t", "11|x 20|y 30|z");
    a_renamed_table_can_leave_its_name_to_a_new_one: T, "alter table t rename to s; create table t (id integer primary key, a, b)", EDIT => Gives("select a from s union all select count(*) from t", "11 20 30 0");
    a_rule_follows_a_rename: COUNTERS, "alter table t rename n to m; alter table t rename to s; update s set m = m + 1", "update t set n = n + 1" => Gives("select m from s", "102 102");
    different_new_names_conflict: T, "alter table t rename a to c", "alter table t rename a to d" => Stops("schema");
    a_new_reference_follows_a_rename: T, "alter table t rename id to k; alter table t rename to s", "create table c (t references t (id)); insert into c values (1)"
        => Gives(r#"select "table", "to" from pragma_foreign_key_list('c')"#, "s|k");
    a_rebuilt_table_merges_by_key_and_name: T, rebuild("(b not null, id integer primary key, a check (a < 50))", "b, id, a"), EDIT => Gives(ALL, "x|1|11 y|2|20 z|3|30");
    a_rebuilt_table_keeps_the_other_sides_index_and_column: T, rebuild("(id integer primary key, a not null, b)", "*"), "create index i on t (a); alter table t add c; update t set c = id"
        => Gives("select c from t indexed by i order by a", "1 2");
    a_rebuild_can_drop_the_rowid: "create table t (k text primary key, v); insert into t values ('a', 1), ('b', 2)",
        rebuild("(k text primary key, v) without rowid", "*") + "delete from t where k = 'b'", "update t set v = 5 where k = 'a'; insert into t values ('c', 3)" => Gives(ALL, "a|5 c|3");
    a_rebuild_without_a_key_keeps_every_row_once: "create table t (a, b); insert into t values (1, 1), (2, 2), (2, 2), (3, 3)",
        rebuild("(a not null, b)", "*") + "delete from t where a = 3; insert into t values (4, 4)", "delete from t where a = 1; insert into t values (5, 5)" => Gives(ALL, "2|2 2|2 4|4 5|5");
    a_new_constraint_binds_the_other_sides_rows: T, rebuild("(id integer primary key, a check (a < 25), b)", "*"), EDIT => Stops("constraint");
    a_new_required_column_has_no_value_for_the_other_sides_row: T, rebuild("(id integer primary key, a, b, c not null)", "*, 1"), EDIT => Stops("constraint");
    a_rebuild_with_another_key_conflicts_with_edits: T, rebuild("(id, a, b primary key)", "*"), EDIT => Stops("schema");
    a_rebuild_with_another_key_replaces_an_untouched_table: format!("{T} create table u (k); create view v as select * from u"), rebuild("(id, a, b primary key)", "*"), "insert into u values (1)"
        => Gives("select b, k from t, v order by 1", "x|1 y|1");
    a_table_can_take_the_name_of_a_dropped_one: format!("{T} create table u (id integer primary key); create table c (t references t)"),
        "drop table t; alter table u rename to t", "insert into u values (7)" => Gives(r#"select t.id, "table" from t, pragma_foreign_key_list('c')"#, "7|t");
    a_column_can_take_the_name_of_a_dropped_one: T, "alter table t drop b; alter table t rename a to b", "update t set a = 0 where id = 1" => Gives("select id, b from t", "1|0 2|20");
    a_new_foreign_key_binds_the_other_sides_rows: format!("{T} create table p (id integer primary key); insert into p values (10), (20)"),
        rebuild("(id integer primary key, a references p, b)", "*"), EDIT => Stops("foreign_key foreign_key");
    an_index_needs_its_column: T, "alter table t drop a", "create index i on t (a)" => Stops("schema");
    an_index_needs_its_column_when_it_is_quoted: T, "alter table t drop a", r#"create index i on t ("a")"# => Stops("schema");
    a_view_needs_its_column: T, "alter table t drop a", "create view v as select a from t" => Stops("schema");
    a_view_needs_its_column_when_it_is_quoted: T, "alter table t drop a", r#"create view v as select "a" from t"# => Stops("schema");
    a_check_needs_its_column_when_it_is_quoted: T, "alter table t drop a", r#"alter table t add c check ("a" > 0)"# => Stops("schema");
    a_trigger_needs_its_column: format!("{T} create table u (k)"), "alter table t drop a", LOG => Stops("schema");
    a_trigger_needs_the_table_that_it_writes: format!("{T} create table u (k)"), "drop table u", LOG => Stops("schema");
    a_trigger_needs_the_width_that_it_writes: format!("{T} create table u (k)"), "alter table u add more", LOG => Stops("schema");
    a_reference_needs_its_unique_index: format!("{T} create unique index i on t (a)"), "drop index i", "create table c (a references t (a))" => Stops("schema");
    a_reference_needs_its_table: T, "drop table t", "create table c (t references t)" => Stops("schema");
    what_was_broken_already_stops_nothing: format!("{T} create view v as select * from missing"), "create table u (a)", "create table w (a)" => Gives(NAMES, "t u v w");
    different_user_versions_conflict: T, "pragma user_version = 1", "pragma user_version = 2" => Stops("schema");
}

#[test]
fn new_indexes_views_and_triggers_follow_the_other_sides_renames() {
    let (renames, objects) = (
        "alter table t rename a to n; alter table t rename to s",
        OBJECTS.replace("create index", "create unique index"),
    );
    for (one, other) in [(renames, &*objects), (&*objects, renames)] {
        let (fork, main) = diverged(T, one, other);
        merge(&fork, &main);
        main.sql("insert into s values (3, 30, 'z')");
        assert_eq!(main.sql("select * from v union all select * from u order by 1"), "10 20 30 30");
        main.refuses("insert into s values (4, 10, 'z')", Constraint, "s.n");
    }
}

#[test]
fn a_new_unique_index_stops_at_the_other_sides_duplicate() {
    let (fork, main) =
        diverged(T, "create unique index i on t (a)", "insert into t values (3, 10, 'z')");
    assert_eq!(kinds(&stopped(&main, &fork)), "unique");
    assert!(stopped(&fork, &main)[0].hint.contains("UNIQUE"));
    fork.sql("delete from t where id = 1");
    merge(&fork, &main);
    main.refuses("insert into t values (4, 10, 'z')", Constraint, "t.a");
}
