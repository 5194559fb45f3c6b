import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { get, select } from "../../api";
import type { AuditReport } from "../../api-types";
import { useConsole } from "../../context";
import { count } from "../../format";
import { useAction, useLoad } from "../../hooks";
import { SearchField } from "../../components/fields";
import { type Column, Grid } from "../../components/Grid";
import { Icon } from "../../components/Icon";
import { Pager, usePaging } from "../../components/Pager";
import { Await, Empty, Failure } from "../../components/states";
import { CommitLink, Time } from "../../components/values";
import { amend, href } from "../../route";

const PER_PAGE = 50;
const ENTRIES = `select * from system.audit
  where seq < ifnull(?1, 1 << 62) and (not ?2 or outcome = 'refused')
    and instr(lower(concat_ws(' ', actor, action, branch, object, thread_id, commit_id)), lower(?3))
    and (?4 or action != 'login' or outcome != 'ok')
  order by seq desc limit ?5`;

interface Entry {
  seq: number;
  time: string;
  actor: string;
  action: string;
  branch: string | null;
  object: string | null;
  outcome: string;
  thread_id: string | null;
  commit_id: string | null;
  count: number;
}

export function Audit(): JSX.Element {
  const { home, admin, params } = useConsole();
  const { q = "", refused, logins } = params;
  const filters = [refused !== undefined, q, logins !== undefined];
  const paging = usePaging<number>(filters);
  const values = [paging.cursor ?? null, ...filters, PER_PAGE + 1];
  const loaded = useLoad((signal) => select<Entry>(home, ENTRIES, values, signal), values);
  const [check, [verified, setVerified]] = [useAction(), useState<AuditReport>()];
  const verify = async (): Promise<void> => {
    setVerified(undefined);
    setVerified(await get("/v1/audit/verify", {}));
  };
  const columns: Column<Entry>[] = [
    ["When", (it) => <Time at={it.time} />],
    ["Who", (it) => it.actor],
    [
      "Action",
      (it) => (
        <>
          <b>{it.action}</b> {it.count > 1 && `× ${it.count} `}
          {it.outcome !== "ok" && <span class="badge failed">{it.outcome}</span>}
        </>
      ),
    ],
    ["Object", (it) => it.object],
    ["Branch", (it) => it.branch],
    [
      "Thread",
      ({ thread_id: id, branch }) => id && <a href={href("thread", { branch, id })}>{id}</a>,
    ],
    ["Commit", ({ commit_id: id }) => id && <CommitLink id={id} branch={home} />],
  ];
  return (
    <>
      <div class="toolbar">
        <SearchField label="Search by actor, action, table or thread" />
        <label class="choice">
          <input
            type="checkbox"
            checked={refused !== undefined}
            onChange={() => amend({ refused: refused ? null : true })}
          />
          Only refusals
        </label>
        <label class="choice">
          <input
            type="checkbox"
            checked={logins !== undefined}
            onChange={() => amend({ logins: logins ? null : true })}
          />
          With logins
        </label>
        {admin && (
          <button aria-disabled={check.isBusy} onClick={() => check.run(verify)}>
            <Icon name="check" /> Verify the chain
          </button>
        )}
      </div>
      <Failure error={check.error} />
      {verified && (
        <div class="notice success" role="status">
          <Icon name="check" />
          <p>
            The chain of {count(verified.entries, "entry", "entries")} is whole. Keep its anchor
            somewhere else: <code>{verified.anchor}</code>
          </p>
        </div>
      )}
      <Await loaded={loaded} keep>
        {(entries) => {
          const rows = entries.slice(0, PER_PAGE);
          const next = entries.length > PER_PAGE ? rows.at(-1)?.seq : null;
          return (
            <div class="box" aria-busy={!loaded.value}>
              {rows.length > 0 ? (
                <Grid label="Audit entries" {...{ columns, rows }} />
              ) : (
                <Empty icon="search" title="No entry matches">
                  <a href={href("audit")}>Clear the filters</a> to see every write and merge.
                </Empty>
              )}
              <Pager paging={paging} shown={rows.length} next={loaded.value && next} />
            </div>
          );
        }}
      </Await>
    </>
  );
}
