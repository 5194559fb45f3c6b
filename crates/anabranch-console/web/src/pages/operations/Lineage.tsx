import type { JSX, TargetedSubmitEvent } from "preact";
import { select } from "../../api";
import { useConsole } from "../../context";
import { quoteName } from "../../format";
import { useLoad } from "../../hooks";
import { isObject, type JsonObject, numberIn, own, parse, toText } from "../../json";
import { BranchPicker } from "../../components/fields";
import { Await, Empty } from "../../components/states";
import { CommitLink, Time } from "../../components/values";
import { amend, href } from "../../route";
import { loadTables, type Table } from "../sql/schema";

const BLAME = "select * from system.lineage where table_name = ? and key = ?";

interface Blame {
  commit_id: string;
  time: string;
  branch: string;
  actor: string;
  thread_id: string | null;
  checkpoint_id: string | null;
  node: string | null;
  reads: string;
  columns: string;
  merge_id: string | null;
  exact: number;
}

function Found({ table, rowKey }: { table: string; rowKey: string }): JSX.Element {
  const { branch } = useConsole();
  const loaded = useLoad(
    (signal) => select<Blame>(branch, BLAME, [table, rowKey], signal),
    [branch, table, rowKey],
  );
  const list = (json: string): string => (JSON.parse(json) as string[]).join(", ");
  const reads = (json: string): string =>
    Object.entries(JSON.parse(json) as Record<string, string[]>)
      .map(([name, columns]) => (columns.length > 0 ? `${name} (${columns.join(", ")})` : name))
      .join(", ");
  const rows = href("sql", { branch, q: `select * from ${quoteName(table)}` });
  return (
    <Await loaded={loaded}>
      {([it]) =>
        it ? (
          <section class="box" aria-label="Last write">
            <header>
              <b>
                {it.exact
                  ? "The last write to this row"
                  : "The row is older than the history window. The oldest commit that has it:"}
              </b>
            </header>
            <dl class="facts padded">
              <dt>Commit</dt>
              <dd>
                <CommitLink id={it.commit_id} branch={branch} /> {it.branch && `on ${it.branch}, `}
                <Time at={it.time} />
              </dd>
              <dt>Actor</dt>
              <dd>{it.actor}</dd>
              {it.thread_id !== null && (
                <>
                  <dt>Thread</dt>
                  <dd>
                    <a href={href("thread", { branch, id: it.thread_id, commit: it.commit_id })}>
                      {it.thread_id}
                    </a>
                    {it.node !== null && `, in node ${it.node}`}
                  </dd>
                </>
              )}
              <dt>Wrote</dt>
              <dd class="mono">{list(it.columns)}</dd>
              <dt>Read</dt>
              <dd class="mono">{reads(it.reads) || "nothing"}</dd>
              {it.merge_id !== null && (
                <>
                  <dt>Merged in</dt>
                  <dd>
                    <CommitLink id={it.merge_id} branch={branch} />
                  </dd>
                </>
              )}
            </dl>
          </section>
        ) : (
          <Empty icon="search" title={`${table} has no such row on ${branch}`}>
            Check the key against <a href={rows}>the table's rows</a>.
          </Empty>
        )
      }
    </Await>
  );
}

function keyIn(json = "{}"): JsonObject {
  try {
    const key = parse(json);
    return isObject(key) ? key : {};
  } catch {
    return {};
  }
}

function RowForm({ tables }: { tables: Table[] }): JSX.Element {
  const { params } = useConsole();
  const table = tables.find((it) => it.name === params.table) ?? tables[0];
  const columns = table?.columns.filter((it) => it.isKey) ?? [];
  const submit = (event: TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    const texts = new FormData(event.currentTarget).getAll("cell") as string[];
    const cells = columns.map(({ name, type }, at) => {
      const text = texts[at] ?? "";
      return [name, /char|clob|text/i.test(type) ? text : (numberIn(text) ?? text)];
    });
    amend({ table: table?.name, key: JSON.stringify(Object.fromEntries(cells)) });
  };
  if (!table) return <span class="muted">No table of this branch has a primary key.</span>;
  return (
    <form class="toolbar" onSubmit={submit}>
      <select
        aria-label="Table"
        value={table.name}
        onChange={(event) => amend({ table: event.currentTarget.value, key: null })}
      >
        {tables.map(({ name }) => (
          <option value={name}>{name}</option>
        ))}
      </select>
      {columns.map(({ name }) => (
        <label class="choice" key={JSON.stringify([table.name, name])}>
          {name}
          <input
            name="cell"
            required
            size={12}
            defaultValue={toText(own(keyIn(params.key), name) ?? "")}
          />
        </label>
      ))}
      <button class="primary">Trace</button>
    </form>
  );
}

export function Lineage(): JSX.Element {
  const { branch, params } = useConsole();
  const tables = useLoad((signal) => loadTables(branch, undefined, signal), [branch]);
  return (
    <>
      <div class="toolbar">
        <BranchPicker />
        <Await loaded={tables}>
          {(all) => (
            <RowForm tables={all.filter((it) => it.columns.some((column) => column.isKey))} />
          )}
        </Await>
      </div>
      {params.table && params.key ? (
        <Found table={params.table} rowKey={params.key} />
      ) : (
        <Empty icon="commit" title="Who last wrote a row?">
          Pick a table and give the row's key, or follow the <b>+</b> beside a row in any diff.
        </Empty>
      )}
    </>
  );
}
