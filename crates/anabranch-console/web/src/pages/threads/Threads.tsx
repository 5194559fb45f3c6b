import type { JSX } from "preact";
import { select } from "../../api";
import { useConsole } from "../../context";
import { grouped } from "../../format";
import { useLoad, useTitle } from "../../hooks";
import { BranchPicker, SearchField } from "../../components/fields";
import { type Column, Grid } from "../../components/Grid";
import { Pager, usePaging } from "../../components/Pager";
import { Await, Empty } from "../../components/states";
import { Time } from "../../components/values";
import { amend, href } from "../../route";

const PER_PAGE = 50;
const STATUSES = ["running", "interrupted", "failed", "done"];
const list = (byStatus: boolean): string => `select * from agent.threads it
  where (instr(lower(thread_id), lower(?1)) or (?2 and exists (
      select 1 from agent.messages
      where thread_id = it.thread_id and instr(lower(content), lower(?1)))))
    and ${byStatus ? "status = ?3" : "?3 is null"}
  order by updated_at desc, thread_id limit ?4 offset ?5`;

export interface Thread {
  thread_id: string;
  status: string;
  checkpoints: number;
  created_at: string | null;
  updated_at: string | null;
  interrupts: string | null;
  unpublished: number;
}

export function Status({ thread }: { thread: Thread }): JSX.Element {
  return (
    <>
      <span class={`badge ${thread.status}`}>{thread.status}</span>{" "}
      {thread.unpublished > 0 && (
        <span class="badge" title="Its last checkpoint names data that is not in the branch">
          unpublished
        </span>
      )}
    </>
  );
}

export function Threads(): JSX.Element {
  const { branch, params } = useConsole();
  const { q = "", status = null, messages } = params;
  useTitle("Threads");
  const filters = [q, messages !== undefined, status];
  const paging = usePaging<true>([branch, filters]);
  const query = list(status !== null);
  const loaded = useLoad(
    (signal) => select<Thread>(branch, query, [...filters, PER_PAGE + 1, paging.offset], signal),
    [branch, filters, paging.offset],
  );
  const columns: Column<Thread>[] = [
    [
      "Thread",
      ({ thread_id: id }) => (
        <a href={href("thread", { branch, id })}>
          <b>{id}</b>
        </a>
      ),
    ],
    ["Status", (it) => <Status thread={it} />],
    ["Checkpoints", (it) => grouped(it.checkpoints)],
    ["Started", (it) => <Time at={it.created_at} />],
    ["Last step", (it) => <Time at={it.updated_at} />],
  ];
  const none =
    q || status ? (
      <Empty icon="search" title="No thread matches">
        Search in the messages too, or <a href={href("threads", { branch })}>clear the filters</a>.
      </Empty>
    ) : (
      <Empty icon="thread" title={`There are no threads on ${branch} yet`}>
        Give a LangGraph graph <code>checkpointer=AnabranchSaver(db.main)</code>, or call{" "}
        <code>db.main.thread("id").save(state)</code>.
      </Empty>
    );
  return (
    <div class="page stack">
      <div class="toolbar">
        <BranchPicker />
        <SearchField label="Search threads" />
        <label class="choice">
          <input
            type="checkbox"
            checked={messages !== undefined}
            onChange={(event) => amend({ messages: event.currentTarget.checked || null })}
          />
          In messages too
        </label>
        <nav class="segments" aria-label="Status">
          {[null, ...STATUSES].map((it) => (
            <a href={href("threads", { ...params, status: it })} aria-current={it === status}>
              {it ?? "all"}
            </a>
          ))}
        </nav>
      </div>
      <Await loaded={loaded} keep>
        {(threads) => {
          const [rows, next] = [threads.slice(0, PER_PAGE), threads.length > PER_PAGE || null];
          return (
            <div class="box" aria-busy={!loaded.value}>
              {rows.length === 0 ? none : <Grid label="Threads" {...{ columns, rows }} />}
              <Pager paging={paging} shown={rows.length} next={loaded.value && next} />
            </div>
          );
        }}
      </Await>
    </div>
  );
}
