//! Rows, cells, rules and constraints.

use anabranch::{OnConflict, Side, Value};

use crate::harness::*;
use crate::support::Sql as _;

const T: &str = "create table t (id integer primary key, a, b); insert into t values (1, 100, 'x'), (2, 200, 'y');";
const ALL: &str = "select * from t order by 1";
const JSON: &str = r#"create table t (id integer primary key, j json);
    insert into t values (1, '{"a":1,"in":{"b":2,"c":3},"big":12345678901234567890.10}')"#;
const UNIQUE: &str =
    "create table t (id integer primary key, u unique); insert into t values (1, 'a'), (2, 'b');";
const FAMILY: &str = "create table p (id integer primary key, name); create table c (id integer primary key, p references p);
    insert into p values (1, 'one'), (2, 'two');";
const BAG: &str = "create table t (a, b); insert into t values (1, 'x'), (2, 'y'), (2, 'y');";
const SEARCH: &str =
    "create virtual table f using fts5(body); insert into f values ('old news'), ('old hat');";
const INDEXED: &str = "create table d (id integer primary key, body);
    create virtual table f using fts5(body, content='d', content_rowid='id');
    create trigger di after insert on d begin insert into f (rowid, body) values (new.id, new.body); end;
    create trigger dd after delete on d begin insert into f (f, rowid, body) values ('delete', old.id, old.body); end;
    insert into d values (1, 'old news'), (2, 'old hat');";
const BOXES: &str =
    "create virtual table r using rtree(id, x0, x1); insert into r values (1, 0, 1), (2, 2, 3);";

cases! {
    edits_of_different_cells_both_stay: T, "update t set a = 1 where id = 1", "update t set b = 'z' where id = 1" => Gives(ALL, "1|1|z 2|200|y");
    different_values_in_a_cell_conflict: T, "update t set b = 'p'", "update t set b = 'q'" => Stops("cell cell");
    equal_texts_booleans_and_references_agree:
        format!("{FAMILY} create table t (id integer primary key, s, f boolean, p references p); insert into t values (1, 'a', 0, 1)"),
        "update t set s = 'b', f = 1, p = 2", "update t set s = 'b', f = 1, p = 2" => Gives(ALL, "1|b|1|2");
    equal_numbers_conflict: T, "update t set a = a + 5 where id = 1", "update t set a = a + 5 where id = 1" => Stops("cell");
    sum_adds_both_changes: COUNTERS, "update t set n = n + 5", "update t set n = n + 7 - 2 * (id - 1)" => Gives("select n from t", "112 110");
    sum_adds_reals: COUNTERS, "update t set n = n + 0.5", "update t set n = n - 2" => Gives("select n from t", "98.5 98.5");
    sum_cannot_add_a_null: COUNTERS, "update t set n = null where id = 1", "update t set n = 1" => Stops("cell");
    max_and_min_pick: format!("{T} RULE t a max RULE t b min"), "update t set a = 5, b = 'c'", "update t set a = 7.5, b = 'd'" => Gives(ALL, "1|7.5|c 2|7.5|c");
    same_accepts_equal_numbers: format!("{T} RULE t a same"), "update t set a = 5", "update t set a = 5" => Gives(ALL, "1|5|x 2|5|y");
    same_refuses_different_numbers: format!("{T} RULE t a same"), "update t set a = 5", "update t set a = 4 + id" => Stops("cell");
    a_rule_from_one_side_applies: T, "update t set a = a + 1; RULE t a sum", "update t set a = a + 1" => Gives("select a from t", "102 202");
    different_rules_conflict: T, "RULE t a sum", "RULE t a max" => Stops("schema");
    json_keys_merge_at_any_depth: JSON, "update t set j = json_remove(json_set(j, '$.in.b', 5), '$.a')", "update t set j = json_set(j, '$.in.c', 6)"
        => Gives("select j from t", r#"{"in":{"b":5,"c":6},"big":12345678901234567890.10}"#);
    one_json_key_conflicts: JSON, "update t set j = json_set(j, '$.in.b', 5)", "update t set j = json_remove(j, '$.in')" => Stops("cell");
    an_edit_and_a_delete_conflict: T, "update t set a = 1 where id = 1", "delete from t" => Stops("delete");
    two_deletes_agree: T, "delete from t where id = 1", "delete from t where id = 1" => Gives(ALL, "2|200|y");
    equal_inserts_agree: T, "insert into t values (3, 3, 'z')", "insert into t values (3, 3, 'z')" => GivesUnchecked(ALL, "1|100|x 2|200|y 3|3|z");
    unequal_inserts_conflict: T, "insert into t values (3, 3, 'z')", "insert into t values (3, 4, 'z')" => Stops("insert");
    equal_inserts_conflict_under_sum: COUNTERS, "insert into t values (3, 3, 'z')", "insert into t values (3, 3, 'z')" => Stops("insert");
    a_unique_value_in_two_rows_conflicts: UNIQUE, "insert into t values (3, 'c')", "update t set u = 'c' where id = 1" => Stops("unique");
    unique_values_can_be_swapped: UNIQUE, "update t set u = id; update t set u = iif(id = 1, 'b', 'a')", "insert into t values (3, 'c')" => GivesUnchecked(ALL, "1|b 2|a 3|c");
    a_primary_key_can_change: UNIQUE, "update t set id = 0 where id = 2", "insert into t values (3, 'c')" => Gives(ALL, "0|b 1|a 3|c");
    a_child_of_a_deleted_parent_conflicts: FAMILY, "insert into c values (1, 1)", "delete from p where id = 1" => Stops("foreign_key");
    a_cascade_does_not_take_the_other_sides_child: FAMILY.replace("references p", "references p on delete cascade"),
        "insert into c values (1, 1)", "delete from p where id = 1" => Stops("foreign_key");
    references_compare_by_the_parents_affinity: FAMILY.replace("p references", "p text references"),
        "insert into c values (1, '1'), (2, '2')", "delete from p where id = 1" => Stops("foreign_key");
    references_compare_by_the_parents_collation:
        "create table p (k text collate nocase primary key); create table c (id integer primary key, k text references p); create index ck on c (k); insert into p values ('a'), ('b')",
        "insert into c values (1, 'A'), (2, 'B')", "delete from p where k = 'a'" => Stops("foreign_key");
    a_number_does_not_refer_to_another_spelling_of_it:
        "create table p (k text primary key); create table c (id integer primary key, k integer references p); insert into p values ('1'), ('01')",
        "insert into c values (1, 1)", "delete from p where k = '1'" => Stops("foreign_key");
    a_changed_parent_key_conflicts_with_a_new_child:
        "create table p (id integer primary key, a, b, unique (a, b)); create table c (a, b, foreign key (a, b) references p (a, b)); insert into p values (1, 1, 2)",
        "insert into c values (1, 2), (1, null)", "update p set b = 3" => Stops("foreign_key");
    a_row_can_lose_its_parent_in_the_same_table:
        "create table t (id primary key, up references t) without rowid; insert into t values (1, null)",
        "insert into t values (2, 1)", "delete from t" => Stops("foreign_key");
    a_check_holds_on_the_merged_row: "create table t (id integer primary key, a, b, check (a + b <= 10)); insert into t values (1, 1, 1)",
        "update t set a = 6", "update t set b = 6" => Stops("constraint");
    a_sum_cannot_overdraw: "create table t (id integer primary key, n check (n >= 0)); insert into t values (1, 10); RULE t n sum",
        "update t set n = n - 6", "update t set n = n - 6" => Stops("constraint");

    appends_without_a_key_all_stay: BAG, "insert into t values (3, 'z')", "insert into t values (3, 'z'), (4, 'w')" => Gives(ALL, "1|x 2|y 2|y 3|z 3|z 4|w");
    edits_of_different_rows_without_a_key_stay: BAG, "update t set b = 'z' where a = 1", "delete from t where rowid = 3" => Gives(ALL, "1|z 2|y");
    replacing_one_row_without_a_key_conflicts: BAG, "update t set b = 'z' where a = 1", "update t set a = 9 where a = 1" => Stops("keyless");
    two_deletes_without_a_key_agree: BAG, "delete from t where a = 1", "delete from t where a = 1" => Gives(ALL, "2|y 2|y");
    a_row_without_a_key_is_found_after_it_moved: BAG, "delete from t where a = 1", "update t set rowid = 10 - rowid" => Gives(ALL, "2|y 2|y");
    null_keys_are_no_keys: "create table t (k text primary key, v); insert into t values (null, 1), ('a', 2)",
        "insert into t values (null, 3); delete from t where v = 1", "insert into t values (null, 3)" => Gives("select v from t order by 1", "2 3 3");
    a_merge_fires_no_trigger: format!("{T} create table log (id integer primary key, what); create trigger audit after update on t begin insert into log (what) values (new.id); end"),
        "update t set a = 0 where id = 1", "update t set a = 0 where id = 2" => Gives("select what from log order by 1", "1 2");
    a_search_finds_both_sides_rows: SEARCH, "insert into f values ('fresh fish'); delete from f where rowid = 1", "insert into f values ('fresh bread')"
        => Gives("select body from f('fresh OR old') order by 1", "fresh bread fresh fish old hat");
    a_search_row_keeps_a_rowid_that_is_free: SEARCH, "insert into f (rowid, body) values (3, 'one'), (4, 'kept')", "insert into f (rowid, body) values (3, 'other')"
        => GivesUnchecked("select rowid from f('kept')", "4");
    two_edits_of_a_search_row_conflict: SEARCH, "update f set body = 'a' where rowid = 1", "update f set body = 'b' where rowid = 1" => Stops("keyless");
    an_external_index_follows_its_table: INDEXED, "insert into d (body) values ('fresh fish'); delete from d where id = 1", "insert into d (body) values ('fresh bread')"
        => Gives("select body from f('fresh OR old') order by 1", "fresh bread fresh fish old hat");
    a_new_external_index_covers_the_other_sides_rows: T,
        "create virtual table f using fts5(b, content='t', content_rowid='id'); insert into f (f) values ('rebuild')", "insert into t values (3, 0, 'x')"
        => Gives("select rowid from f('x')", "1 3");
    a_new_search_table_arrives_with_its_rows: T, SEARCH, "delete from t" => Gives("select body from f('hat')", "old hat");
    a_search_table_can_be_renamed: SEARCH, "alter table f rename to g", "insert into f values ('new hat')" => Gives("select body from g('hat') order by 1", "new hat old hat");
    a_contentless_index_changed_on_both_sides_conflicts: "create virtual table f using fts5(body, content='')",
        "insert into f (rowid, body) values (1, 'a')", "insert into f (rowid, body) values (2, 'b')" => Stops("schema");
    boxes_merge_by_id: BOXES, "insert into r values (3, 4, 5); delete from r where id = 1", "update r set x1 = 9 where id = 2; insert into r values (4, 6, 7)"
        => Gives("select id, x1 from r where x1 > 0 order by 1", "2|9.0 3|5.0 4|7.0");

    a_key_is_found_by_its_collation: "create table t (k text collate nocase primary key, v); insert into t values ('a', 1)",
        "update t set k = 'A'", "update t set v = 2" => Gives(ALL, "A|2");
    uniqueness_follows_the_collation: "create table t (id integer primary key, u collate nocase unique)",
        "insert into t values (1, 'a')", "insert into t values (2, 'A')" => Stops("unique");
    a_change_of_case_is_a_change: "create table t (id integer primary key, v collate nocase); insert into t values (1, 'ab')",
        "update t set v = 'Ab'", "update t set v = 'aB'" => Stops("cell");
    a_partial_index_binds_only_its_rows: format!("{T} create unique index i on t (b) where a > 0"),
        "insert into t values (3, 0, 'z'), (4, 1, 'w')", "insert into t values (5, 1, 'z'), (6, 1, 'w')" => Stops("unique");
    an_expression_index_binds: format!("{T} create unique index i on t (lower(b))"), "insert into t values (3, 0, 'z')", "insert into t values (4, 0, 'Z')" => Stops("unique");
    generated_columns_are_computed_again: "create table t (id integer primary key, s as (a + b) stored, a, v as (a * b), b); create index i on t (v); insert into t values (1, 1, 1)",
        "update t set a = 2", "update t set b = 3" => Gives(ALL, "1|5|2|6|3");
    composite_descending_keys_merge: "create table t (v, a, b, w, primary key (b desc, a)) without rowid; insert into t values (0, 1, 1, 0), (0, 1, 2, 0), (0, 2, 1, 0)",
        "update t set v = 1 where b = 1; delete from t where b = 2", "update t set w = 2 where a = 2; insert into t values (5, 2, 2, 5)"
        => GivesUnchecked("select * from t order by a, b", "1|1|1|0 1|2|1|2 5|2|2|5");
    a_descending_integer_key_is_no_rowid: "create table t (id integer primary key desc, v)", "insert into t values (5, 1)", "insert into t values (6, 2)" => Gives(ALL, "5|1 6|2");
    odd_names_are_quoted: r#"create table "a ""b'.c" ("select" primary key, "x""?" unique, rowid, "é ]"); insert into "a ""b'.c" values (1, 1, 1, 1)"#,
        r#"update "a ""b'.c" set "x""?" = 2; alter table "a ""b'.c" add "n""ew" default 7"#, r#"update "a ""b'.c" set rowid = 3, "é ]" = 4"#
        => Gives(r#"select * from "a ""b'.c""#, "1|2|3|4|7");
    a_replace_clause_deletes_no_row: UNIQUE.replace("unique", "unique on conflict replace"), "insert into t values (3, 'c')", "insert into t values (4, 'c')" => Stops("unique");
    an_ignore_clause_skips_no_row: UNIQUE.replace("unique", "unique on conflict ignore"), "update t set u = 'c' where id = 1", "insert into t values (4, 'c')" => Stops("unique");
    a_rollback_clause_does_not_end_the_merge: UNIQUE.replace("unique", "unique on conflict rollback"),
        "update t set u = id; update t set u = iif(id = 1, 'b', 'a')", "insert into t values (3, 'c')" => GivesUnchecked(ALL, "1|b 2|a 3|c");
    a_change_of_type_alone_is_merged: T, "update t set a = 100.0, b = cast(b as blob) where id = 1", "delete from t where id = 2" => Gives(ALL, "1|100.0|[120]");
    values_that_differ_in_type_conflict: T, "update t set b = '1' where id = 1", "update t set b = 1 where id = 1" => Stops("cell");
}

#[test]
fn a_conflict_says_where_it_is_and_what_would_settle_it() {
    let (fork, main) = diverged(T, "update t set a = 105 where id = 1", "update t set a = 105");
    let conflict = &stopped(&fork, &main)[0];
    assert_eq!(
        (&*conflict.fork, &*conflict.table, conflict.column.as_deref()),
        ("fork", "t", Some("a"))
    );
    assert_eq!(conflict.key.as_ref().unwrap().values, [Value::Integer(1)]);
    let sides = [conflict.base.clone(), conflict.source.clone(), conflict.target.clone()];
    assert_eq!(sides, [100, 105, 105].map(|number| Side::Value(Value::Integer(number))));
    assert!(conflict.hint.contains("rule sum"), "{conflict}");
}

#[test]
fn a_unique_conflict_names_both_rows() {
    let (fork, main) =
        diverged(UNIQUE, "insert into t values (3, 'c')", "insert into t values (4, 'c')");
    for (source, target, ids) in [(&fork, &main, [3, 4]), (&main, &fork, [4, 3])] {
        let conflict = stopped(source, target).remove(0);
        assert_eq!(
            [conflict.key, conflict.other].map(|key| key.unwrap().values),
            ids.map(|id| vec![Value::Integer(id)])
        );
    }
}

#[test]
fn the_rules_source_and_target_follow_the_direction() {
    for (one, other) in [(1, 2), (2, 1)] {
        let set = |value| format!("update t set a = {value}, b = {value}");
        let (fork, main) =
            diverged(&format!("{T} RULE t a source RULE t b target"), &set(one), &set(other));
        merge(&fork, &main);
        assert_eq!(main.sql("select distinct a, b from t"), format!("{one}|{other}"));
    }
}

#[test]
fn generated_ids_stay_as_each_side_was_given_them() {
    let insert = |name| {
        format!(
            "insert into p (name) values ('{name}'); insert into c (p) select id from p, (values (1), (2)) where name = '{name}';"
        )
    };
    let query = "select name, p.id, c.id from p join c on c.p = p.id order by 1, 3";
    for into_main in [true, false] {
        let (fork, main) = diverged(FAMILY, &insert("a"), &insert("b"));
        let expected = format!("{} {}", fork.fork("look").unwrap().sql(query), main.sql(query));
        let (source, target) = if into_main { (&fork, &main) } else { (&main, &fork) };
        merge(source, target);
        assert_eq!(target.sql(query), expected);
        run(source, &insert("c"));
        run(target, &insert("d"));
        merge(source, target);
        assert_eq!(target.sql("select count(*) from c"), "8");
    }
}

#[test]
fn choosing_a_side_of_a_json_key_keeps_the_other_keys_of_both() {
    let set = |a, key| format!("update t set j = json_set(j, '$.a', {a}, '$.in.{key}', 9)");
    for (side, a) in [(OnConflict::Source, 5), (OnConflict::Target, 6)] {
        let (fork, main) = diverged(JSON, &set(5, "b"), &set(6, "c"));
        try_merge(&fork, &main, &policy(side)).unwrap();
        assert_eq!(
            main.sql("select j ->> 'a', j ->> 'in' from t"),
            format!(r#"{a}|{{"b":9,"c":9}}"#)
        );
    }
}

const VECTORS: &str = "create virtual table v using vec0(e float[2], tag text, +note text);
    insert into v (e, tag, note) values ('[0,0]', 'a', 'first'), ('[0,9]', 'a', 'second')";
const KEYED_VECTORS: &str = "create virtual table v using vec0(id text primary key, user integer partition key, e int8[2], b bit[8]);
    insert into v values ('a', 1, vec_int8('[0,0]'), vec_bit(x'00')), ('b', 1, vec_int8('[0,9]'), vec_bit(x'00'))";

cases! {
    case_24_vector_searches_find_both_sides: VECTORS,
        "insert into v (e, tag, note) values ('[1,0]', 'a', 'one'); update v set note = 'edited' where rowid = 1",
        "insert into v (e, tag, note) values ('[2,0]', 'a', 'two'); update v set e = '[3,0]' where rowid = 1; delete from v where rowid = 2"
        => Gives("select note from v where e match '[0,0]' and k = 9 and tag = 'a'", "one two edited");
    one_vector_changed_on_both_sides: VECTORS,
        "update v set e = '[1,1]' where rowid = 1", "update v set e = '[2,2]' where rowid = 1" => Stops("cell");
    vectors_of_other_types_under_text_keys: KEYED_VECTORS,
        "insert into v values ('c', 1, vec_int8('[1,0]'), vec_bit(x'01')); delete from v where id = 'a';
         insert into v values ('a', 1, vec_int8('[3,0]'), vec_bit(x'03'))",
        "insert into v values ('d', 1, vec_int8('[2,0]'), vec_bit(x'02')); delete from v where id = 'b'"
        => Gives("select id || hex(b) from v where e match vec_int8('[0,0]') and k = 9", "c01 d02 a03");
    a_new_vector_table: "create table t (v)", KEYED_VECTORS, "insert into t values (1)"
        => Gives("select id from v where e match vec_int8('[0,9]') and k = 9", "b a");
    a_dropped_vector_table: VECTORS, "drop table v", "create table t (v)"
        => Gives("select count(*) from sqlite_schema where name like 'v%'", "0");
}
