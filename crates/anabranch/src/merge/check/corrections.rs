//! Statements that lead from the replayed rows to the merged ones, where a rule or a person has chosen.
//! They go into the merge's script, so that a later replay comes to the same choice.

use super::replayed::Difference;
use crate::sql::script::{Run, Step};
use crate::sql::{Footprint, RecordedStatement, Replay, Value, quote_identifier as quote};

/// With more, the merge's commit is applied as its rows.
pub(super) const MAX_CORRECTIONS: usize = 2000;

pub(super) fn steps(differences: &[Difference]) -> Option<Vec<Step>> {
    (differences.len() <= MAX_CORRECTIONS).then(|| differences.iter().map(step).collect())
}

fn step(difference: &Difference) -> Step {
    let ((table, record), merged) = (difference.either(), &difference.tables[1]);
    let name = format!("main.{}", quote(&merged.name));
    let stored = || table.columns.iter().zip(&record.values).filter(|it| !it.0.generated);
    let list = |each: &dyn Fn(&str) -> String, between| {
        stored().map(|it| each(&it.0.name)).collect::<Vec<_>>().join(between)
    };
    let mut values: Vec<Value> = stored().map(|it| it.1.clone()).collect();
    let sql = match (&difference.rows, table.key_of(&record.values)) {
        ([None, _], _) => format!(
            "INSERT OR REPLACE INTO {name} ({}) VALUES ({})",
            list(&quote, ", "),
            list(&|column| table.marker(column).to_owned(), ", ")
        ),
        ([_, None], Some(key)) => {
            values = key;
            format!("DELETE FROM {name} WHERE {}", table.key_condition())
        }
        (_, Some(key)) => {
            let columns = || difference.columns.iter().map(|[_, column]| *column);
            values = columns().map(|at| record.values[at].clone()).chain(key).collect();
            let cells: Vec<_> =
                columns().map(|at| format!("{} = ?", quote(&table.names[at]))).collect();
            format!("UPDATE {name} SET {} WHERE {}", cells.join(", "), table.key_condition())
        }
        (_, None) => format!(
            "DELETE FROM {name} WHERE {0} = (SELECT {0} FROM {name} WHERE {1})",
            table.rowid.as_deref().unwrap_or("rowid"),
            list(&|column| format!("{} IS ?", quote(column)), " AND ")
        ),
    };
    let footprint =
        Footprint { writes: [merged.name.to_ascii_lowercase()].into(), ..Footprint::default() };
    let switches = Replay::WITHOUT_EFFECTS.map(str::to_owned).into();
    Step::Run(Run {
        statement: RecordedStatement { sql, footprint, switches, ..RecordedStatement::default() }
            .into(),
        params: vec![values.into()],
        is_accepted: true,
        ..Run::default()
    })
}
