import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { post } from "../../api";
import type { Rows } from "../../api-types";
import { count } from "../../format";
import { useLoad } from "../../hooks";
import { Grid, valueColumns } from "../../components/Grid";
import { Icon } from "../../components/Icon";
import { Pager, usePaging } from "../../components/Pager";
import { Await, Empty } from "../../components/states";
import { href } from "../../route";
import { Chart } from "./Chart";

export const ROWS_PER_PAGE = 200;

export interface Outcome {
  branch: string;
  sql: string;
  /** One for each statement. */
  results: Rows[];
  started: number;
  milliseconds: number;
}

function Table({ outcome, first }: { outcome: Outcome; first: Rows }): JSX.Element {
  const [isChart, setChart] = useState(false);
  const paging = usePaging<string>([]);
  const body = { sql: outcome.sql, limit: ROWS_PER_PAGE, cursor: paging.cursor };
  const loaded = useLoad(
    async (signal) =>
      body.cursor
        ? post("/v1/branches/{branch}/sql", { path: { branch: outcome.branch }, body, signal })
        : first,
    [body.cursor],
  );
  const isWhole = !first.next && !first.cut && first.rows.length <= ROWS_PER_PAGE;
  return (
    <Await loaded={loaded} keep>
      {({ columns, rows: all }) => {
        const rows = all.slice(0, ROWS_PER_PAGE);
        return (
          <section class="box column fit" aria-label="Result">
            <header>
              <span class="muted grow" role="status">
                {isWhole
                  ? count(rows.length, "row")
                  : `More than ${count(Math.min(first.rows.length, ROWS_PER_PAGE), "row")}`}{" "}
                in {Math.round(outcome.milliseconds)} ms
                {first.cut && ". Run this query alone to see the rest."}
              </span>
              <div class="segments">
                {[false, true].map((it) => (
                  <button aria-pressed={isChart === it} onClick={() => setChart(it)}>
                    {it ? "Chart" : "Table"}
                  </button>
                ))}
              </div>
            </header>
            {rows.length === 0 ? (
              <Empty icon="table" title="No rows">
                Loosen the query's conditions, or pick another branch or time.
              </Empty>
            ) : isChart ? (
              <Chart columns={columns} rows={rows} />
            ) : (
              <Grid key={paging.offset} label="Rows" columns={valueColumns(columns)} rows={rows} />
            )}
            <Pager paging={paging} shown={rows.length} next={loaded.value?.next} />
          </section>
        );
      }}
    </Await>
  );
}

export function Result({ outcome }: { outcome: Outcome }): JSX.Element {
  const { branch, results } = outcome;
  const last = results.findLast((it) => it.columns.length > 0);
  const writes = results.filter((it) => it.rowcount !== null || it.columns.length === 0);
  const changed = writes.reduce((sum, it) => sum + (it.rowcount ?? 0), 0);
  return (
    <>
      {writes.length > 0 && (
        <div class="notice success" role="status">
          <Icon name="check" />
          <p>
            Done on <b>{branch}</b>
            {writes.some((it) => it.rowcount !== null) && `: ${count(changed, "row")} changed`}.
          </p>
          <a href={href(branch === "main" ? "branches" : "review", { branch })}>See the changes</a>
        </div>
      )}
      {last && <Table outcome={outcome} first={last} />}
    </>
  );
}
