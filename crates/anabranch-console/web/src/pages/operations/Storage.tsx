import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { get, post, select } from "../../api";
import { useConsole } from "../../context";
import { bytes, count, duration, grouped } from "../../format";
import { useAction, useLoad } from "../../hooks";
import { type Column, Grid } from "../../components/Grid";
import { Icon } from "../../components/Icon";
import { Await, Failure } from "../../components/states";
import { BranchLink, Time } from "../../components/values";

const LARGEST = `select name, own_bytes, created_at, count(*) over () as branches
  from system.branches order by own_bytes desc limit 10`;

type Large = { name: string; own_bytes: number; created_at: string; branches: number };
type Cursor = { name: string; branch: string; commits_behind: number; held_bytes: number };

const CURSORS: Column<Cursor>[] = [
  ["Cursor", (it) => <b>{it.name}</b>],
  ["Branch", (it) => <BranchLink name={it.branch} />],
  ["Behind by", (it) => count(it.commits_behind, "commit")],
  ["Holds", (it) => bytes(it.held_bytes)],
];

function Totals(): JSX.Element {
  const loaded = useLoad((signal) => get("/v1/storage", { signal }), []);
  const [action, [freed, setFreed]] = [useAction(), useState<number>()];
  const collect = async (): Promise<void> => {
    const done = await post("/v1/gc", {});
    setFreed(Math.max(0, done.bytes_before - done.bytes_after));
    loaded.reload();
  };
  return (
    <Await loaded={loaded} keep>
      {(usage) => (
        <div class="cards">
          <section class="box padded stack">
            <span class="muted">Stored, with all branches and history</span>
            <strong class="figure">{bytes(usage.bytes)}</strong>
            <div class="toolbar">
              <button aria-disabled={action.isBusy} onClick={() => action.run(collect)}>
                <Icon name="trash" /> Collect now
              </button>
              <span class="muted" role="status">
                {freed === undefined ? "This also runs by itself." : `Freed ${bytes(freed)}.`}
              </span>
            </div>
            <Failure error={action.error} />
          </section>
          <section class="box padded stack">
            <span class="muted">
              How long things are kept, as set by <code>anabranch retention</code>
            </span>
            <dl class="facts">
              {Object.entries(usage.retention).map(([what, seconds]) => (
                <>
                  <dt>{what}</dt>
                  <dd>{seconds === null ? "for ever" : duration(seconds)}</dd>
                </>
              ))}
            </dl>
          </section>
        </div>
      )}
    </Await>
  );
}

export function Storage(): JSX.Element {
  const { home, admin } = useConsole();
  const largest = useLoad((signal) => select<Large>(home, LARGEST, [], signal), []);
  const cursors = useLoad(
    (signal) => select<Cursor>(home, "select * from system.cursors", [], signal),
    [],
  );
  const most = largest.value?.[0]?.own_bytes || 1;
  const columns: Column<Large>[] = [
    ["Branch", (it) => <BranchLink name={it.name} />],
    ["Created", (it) => <Time at={it.created_at} />],
    ["Its own pages", (it) => bytes(it.own_bytes)],
    ["Share of the largest", (it) => <progress max={most} value={it.own_bytes} />],
  ];
  return (
    <>
      {admin ? <Totals /> : <p class="muted">Only an admin sees the size of the whole database.</p>}
      <Await loaded={largest}>
        {(rows) => (
          <section class="box">
            <header>
              <b>The largest branches</b>{" "}
              <span class="muted">of {grouped(rows[0]?.branches ?? 0)}</span>
            </header>
            <Grid label="The largest branches" {...{ columns, rows }} />
          </section>
        )}
      </Await>
      {!!cursors.value?.length && (
        <section class="box">
          <header>
            <b>History that change-feed cursors keep</b>
          </header>
          <Grid label="Cursors" columns={CURSORS} rows={cursors.value} />
        </section>
      )}
    </>
  );
}
