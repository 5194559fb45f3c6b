// The schema and the rows that differ between two points, and a fork's threads and items.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type Query, get } from "../api";
import type { Counts, operations, SchemaChange } from "../api-types";
import { grouped } from "../format";
import { useLoad } from "../hooks";
import { ChangedItems, ChangedThreads } from "./AgentDiff";
import { ChangedRows } from "./ChangedRows";
import { Icon } from "./Icon";
import { Pager, usePaging } from "./Pager";
import { Await, Failure, Spinner } from "./states";

const ROWS_PER_PAGE = 50;
/** Each open table is a request. */
const TABLES_OPEN_AT_FIRST = 8;

export interface DiffProps {
  branch: string;
  /** `against` and `at`, or a fork's `revision`. */
  ends: Pick<NonNullable<Query<operations["diff"]>>, "against" | "at" | "revision">;
  /** What is shown if nothing differs. */
  children: JSX.Element;
}

function Tally({ counts }: { counts: Counts }): JSX.Element {
  const kinds = ["inserted", "updated", "deleted"] as const;
  return (
    <span class="tally">
      {kinds.map(
        (it) => counts[it] > 0 && <span class={it}>{`${grouped(counts[it])} ${it}`}</span>,
      )}
    </span>
  );
}

function SchemaDiff({ changes }: { changes: SchemaChange[] }): JSX.Element {
  // A column's definition comes without its name.
  const lead = (it: SchemaChange): string =>
    it.kind === "column" && it.op !== "rename" ? `${it.name} ` : "";
  return (
    <details class="box" open>
      <summary>
        <Icon name="chevron" /> <b>Schema</b>
      </summary>
      {changes.map(({ op, kind, table, name, before, after }, at) => (
        <div class="schema-change">
          <p>
            <span class={`badge ${op}`}>{op}</span> {kind} <b>{name}</b>
            {table !== name && <span class="muted"> of {table}</span>}
          </p>
          {before !== null && <del>{lead(changes[at]!) + before}</del>}
          {after !== null && <ins>{lead(changes[at]!) + after}</ins>}
        </div>
      ))}
    </details>
  );
}

interface TableProps extends Omit<DiffProps, "children"> {
  table: string;
  counts?: Counts;
}

function TableRows({ branch, ends, table, counts }: TableProps): JSX.Element {
  const paging = usePaging<string>([branch, ends, table]);
  const query = { ...ends, table, limit: ROWS_PER_PAGE, cursor: paging.cursor };
  const loaded = useLoad(
    (signal) => get("/v1/branches/{branch}/diff/rows", { path: { branch }, query, signal }),
    [branch, query],
  );
  const total = counts && counts.inserted + counts.updated + counts.deleted;
  return (
    <Await loaded={loaded} keep>
      {({ items }) => (
        <>
          <ChangedRows branch={branch} table={table} changes={items} />
          <Pager paging={paging} shown={items.length} next={loaded.value?.next} total={total} />
        </>
      )}
    </Await>
  );
}

function TableDiff(props: TableProps & { startsOpen: boolean }): JSX.Element {
  const [isOpen, setOpen] = useState(props.startsOpen);
  return (
    <details class="box" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name="chevron" /> <b class="mono">{props.table}</b>
        {props.counts && <Tally counts={props.counts} />}
      </summary>
      {isOpen && <TableRows {...props} />}
    </details>
  );
}

function AgentDiff({
  branch,
  ends,
  counts,
}: Omit<TableProps, "table"> & { counts: Counts }): JSX.Element {
  const [title, List] =
    counts.table === "agent.threads" ? ["Threads", ChangedThreads] : ["Memory", ChangedItems];
  const total = counts.inserted + counts.updated + counts.deleted;
  return (
    <details class="box" open>
      <summary>
        <Icon name="chevron" /> <b>{title}</b>
        <Tally counts={counts} />
      </summary>
      <List branch={branch} revision={ends.revision} total={total} />
    </details>
  );
}

export function DataDiff({ branch, ends, children }: DiffProps): JSX.Element {
  const [path, inputs] = [{ branch }, [branch, ends]];
  const summary = useLoad(
    (signal) => get("/v1/branches/{branch}/diff", { path, query: ends, signal }),
    inputs,
  );
  // Counting reads every changed row, so the first rows do not wait for it.
  const first = useLoad(
    (signal) =>
      get("/v1/branches/{branch}/diff/rows", { path, query: { ...ends, limit: 1 }, signal }),
    inputs,
  );
  if (summary.error) return <Failure error={summary.error} retry={summary.reload} />;
  const { schema = [], counts, agent_counts: agentCounts = [] } = summary.value ?? {};
  const tables = (counts ?? first.value?.items ?? []).map((it) => it.table);
  if (counts?.length === 0 && schema.length === 0 && agentCounts.length === 0) return children;
  return (
    <div class="stack">
      {schema.length > 0 && <SchemaDiff changes={schema} />}
      {tables.map((table, at) => (
        <TableDiff
          key={JSON.stringify([inputs, table])}
          {...{ branch, ends, table }}
          counts={counts?.[at]}
          startsOpen={at < TABLES_OPEN_AT_FIRST}
        />
      ))}
      {agentCounts.map((it) => (
        <AgentDiff key={it.table} {...{ branch, ends }} counts={it} />
      ))}
      {!counts && <Spinner>Counting the changes…</Spinner>}
    </div>
  );
}
