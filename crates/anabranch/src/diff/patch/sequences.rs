//! Moving PostgreSQL's sequences past the ids that we write, or its own inserts would run into them.

use std::collections::BTreeMap;

/// The OID of the sequence that numbers the column `a`, a row of `pg_attribute`. NULL if none does.
pub const SEQUENCE_OF_COLUMN: &str = "coalesce(
      (SELECT min(seqrelid) FROM pg_attrdef d
        JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, d.oid, 'pg_class'::regclass)
        JOIN pg_sequence ON seqrelid = refobjid WHERE (adrelid, adnum) = (a.attrelid, a.attnum)),
      pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)::regclass::oid)";

/// `setval` could undo a `nextval` that comes just before it, so it only makes long jumps.
const BLOCK: &str = r"
DECLARE s record; reached numeric; steps numeric;
BEGIN
  FOR s IN SELECT w.*, seqrelid::regclass AS name, seqincrement AS step,
      CASE WHEN seqincrement > 0 THEN least(high, seqmax) ELSE greatest(low, seqmin) END AS goal,
      CASE WHEN seqincrement > 0 THEN least(seqmax, largest) ELSE greatest(seqmin, -largest) END AS bound
    FROM (VALUES {written}) w (tab, col, low, high, are_values)
    JOIN pg_attribute a ON (attrelid, attname) = (tab::regclass, col::name)
    CROSS JOIN LATERAL (SELECT CASE attlen WHEN 2 THEN 32767 WHEN 4 THEN 2147483647 ELSE 9223372036854775807 END) l (largest)
    JOIN pg_sequence ON seqrelid = {sequence}
    WHERE NOT seqcycle AND low <= seqmax AND high >= seqmin AND (NOT are_values OR attidentity <> '' OR EXISTS (
      SELECT FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)
        AND pg_get_expr(adbin, adrelid) ~ '^[(]?nextval[(].*::regclass[)]([)]::[a-z]+)?$'))
  LOOP
    reached := coalesce(pg_sequence_last_value(s.name), nextval(s.name));
    steps := ceil((s.goal - reached) / s.step);
    IF steps > 10000 AND 2 * steps > (s.bound - reached) / s.step THEN
      RAISE sequence_generator_limit_exceeded USING MESSAGE = format(
        '%s.%I has the value %s, which would use up most of the sequence %s; leave the column to its default',
        s.tab, s.col, s.goal, s.name);
    ELSIF steps > 10000 THEN
      PERFORM setval(s.name, (reached + steps * s.step)::bigint);
    ELSE
      WHILE (s.goal - reached) * s.step > 0 LOOP reached := nextval(s.name); END LOOP;
    END IF;
  END LOOP;
END ";

/// Gathers the numbers that are written. Those of a column without a sequence have no effect.
#[derive(Default)]
pub struct SequenceAdvance(BTreeMap<(String, String, bool), (i64, i64)>);

fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

impl SequenceAdvance {
    /// `table` is SQL, and `column` is a plain name.
    pub fn note(&mut self, table: &str, column: &str, value: i64) {
        self.widen((table.to_owned(), column.to_owned(), true), value);
    }

    /// For a column whose default computes its values from those of a sequence.
    pub(super) fn note_drawn(&mut self, table: &str, column: &str, last: i64) {
        self.widen((table.to_owned(), column.to_owned(), false), last);
    }

    fn widen(&mut self, place: (String, String, bool), value: i64) {
        let (low, high) = self.0.entry(place).or_insert((value, value));
        (*low, *high) = (value.min(*low), value.max(*high));
    }

    /// One statement. Run it before the rows are written, so that nobody draws their ids meanwhile.
    pub fn sql(&self) -> Option<String> {
        let rows = self.0.iter().map(|((table, column, are_values), (low, high))| {
            format!("({}, {}, {low}, {high}, {are_values})", literal(table), literal(column))
        });
        let written = rows.reduce(|all, row| format!("{all}, {row}"))?;
        let body = BLOCK.replace("{sequence}", SEQUENCE_OF_COLUMN).replace("{written}", &written);
        let tag = (0..).map(|n| format!("$sequences{n}$")).find(|tag| !body.contains(tag))?;
        Some(format!("DO {tag}{body}{tag};"))
    }
}
