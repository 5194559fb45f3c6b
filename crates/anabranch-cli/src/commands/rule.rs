//! `anabranch rule`

use anabranch::Result;
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Output, note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The table [default: list the rules]
    #[arg(requires_all = ["column", "rule"])]
    table: Option<String>,
    /// The column
    column: Option<String>,
    /// What a merge does if both sides changed a cell; none removes the rule
    #[arg(value_parser = ["sum", "max", "min", "source", "target", "same", "none"])]
    rule: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        let branch = args.branch.of(db)?;
        let (Some(table), Some(column), Some(rule)) = (&args.table, &args.column, &args.rule)
        else {
            return out.rows(branch.execute("select * from system.merge_rules", ())?, args.format);
        };
        let rule = Some(rule).filter(|rule| *rule != "none");
        branch.set_merge_rule(table, column, rule.map(|rule| rule.parse()).transpose()?)?;
        if args.format.json {
            return out.json(json!({"table_name": table, "column_name": column, "rule": rule}));
        }
        match rule {
            Some(rule) => note(format_args!("The merge rule of {table}.{column} is {rule}")),
            None => note(format_args!("{table}.{column} has no merge rule now")),
        }
        Ok(())
    })
}
