import { select } from "../../api";
import type { Json } from "../../json";

export interface Commit {
  id: string;
  parents: string[];
  time: string;
  branch: string;
  actor: string;
  message: string | null;
  thread_id: string | null;
  checkpoint_id: string | null;
  node: string | null;
  writes: string[];
}

type Stored = Omit<Commit, "parents" | "writes"> & { parents: string; writes: string };

const ANCESTORS = `with recursive walk as (
    select * from system.commits where id = ?1
    union
    select parent.* from walk cross join json_each(walk.parents) link
      cross join system.commits parent where parent.id = link.value
    order by time desc limit ?2)
  select * from walk`;

async function load(
  on: string,
  sql: string,
  params: Json[],
  signal: AbortSignal,
): Promise<Commit[]> {
  const list = (text: string): string[] => JSON.parse(text) as string[];
  const rows = await select<Stored>(on, sql, params, signal);
  return rows.map((it) => ({ ...it, parents: list(it.parents), writes: list(it.writes) }));
}

/** Newest first: `head` and its ancestors, or else those of every branch. */
export function newestCommits(
  branch: string,
  head: string | undefined,
  limit: number,
  signal: AbortSignal,
): Promise<Commit[]> {
  return head === undefined
    ? load(branch, "select * from system.commits limit ?", [limit], signal)
    : load(branch, ANCESTORS, [head, limit], signal);
}

export async function findCommit(
  branch: string,
  id: string,
  signal: AbortSignal,
): Promise<Commit | null> {
  return (
    (await load(branch, "select * from system.commits where id = ? limit 1", [id], signal))[0] ??
    null
  );
}

export function describe({ message, node, writes }: Commit): string {
  if (message) return message;
  const what = writes.length > 0 ? `wrote ${writes.join(", ")}` : "made changes";
  return node ? `${node} ${what}` : what.charAt(0).toUpperCase() + what.slice(1);
}
