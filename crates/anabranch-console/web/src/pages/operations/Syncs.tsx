import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { select } from "../../api";
import { useConsole } from "../../context";
import { duration } from "../../format";
import { useLoad } from "../../hooks";
import { type ExactNumber, toNumber } from "../../json";
import { type Column, Grid } from "../../components/Grid";
import { Await, Empty } from "../../components/states";
import { BranchLink, LongText, Time } from "../../components/values";

const REFRESH_MILLISECONDS = 5000;

interface Job extends Record<"name" | "branch" | "direction" | "location" | "mode", string> {
  synced_at: string | null;
  lag_seconds: number | ExactNumber | null;
  last_error: string | null;
}

const isPostgres = (job: Job) => job.location.startsWith("postgresql://");

const COLUMNS: Column<Job>[] = [
  ["Job", (it) => <b>{it.name}</b>],
  ["Branch", (it) => <BranchLink name={it.branch} />],
  ["Direction", (it) => `${it.direction} ${isPostgres(it) ? "PostgreSQL" : "Delta"}`],
  ["Location", (it) => <span class="value code">{it.location}</span>],
  ["Mode", (it) => it.mode],
  ["Synced", (it) => <Time at={it.synced_at} />],
  ["Lag", ({ lag_seconds: lag }) => lag !== null && duration(toNumber(lag))],
  [
    "State",
    ({ last_error: error }) =>
      error === null ? (
        <span class="badge done">ok</span>
      ) : (
        <span class="value failed">
          <LongText text={error} />
        </span>
      ),
  ],
];

export function Syncs(): JSX.Element {
  const { home } = useConsole();
  const loaded = useLoad(
    (signal) => select<Job>(home, "select * from system.syncs", [], signal),
    [],
  );
  useEffect(() => {
    const timer = loaded.value && setTimeout(loaded.reload, REFRESH_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [loaded.value]);
  return (
    <Await loaded={loaded} keep>
      {(jobs) => (
        <div class="box">
          {jobs.length > 0 ? (
            <Grid label="Sync jobs" columns={COLUMNS} rows={jobs} />
          ) : (
            <Empty icon="compare" title="No sync jobs">
              To mirror the tables in Delta Lake, run{" "}
              <code>anabranch sync DATABASE --to FOLDER</code>.
            </Empty>
          )}
        </div>
      )}
    </Await>
  );
}
