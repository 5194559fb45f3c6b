import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Branch } from "../../api-types";
import { useConsole } from "../../context";
import { count } from "../../format";
import { useLoad } from "../../hooks";
import { Lanes, layOut } from "../../components/lanes";
import { LongList } from "../../components/LongList";
import { Await } from "../../components/states";
import { Time } from "../../components/values";
import { go } from "../../route";
import { describe, newestCommits } from "./commits";

const FIRST_COMMITS = 100;
const ROW_HEIGHT = 48;
const NAMES_PER_COMMIT = 3;

/** Without a branch, it shows them all. */
export function CommitGraph({ all, branch }: { all: Branch[]; branch?: Branch }): JSX.Element {
  const { home } = useConsole();
  const [limit, setLimit] = useState(FIRST_COMMITS);
  const loaded = useLoad(
    (signal) => newestCommits(branch?.name ?? home, branch?.head, limit, signal),
    [branch?.head, limit],
  );
  const { heads, names } = useMemo(() => {
    const heads = new Map<string, string[]>();
    const isFirst = (it: Branch): number => Number(it.name === (branch?.name ?? home));
    for (const { head, name } of all.toSorted((one, other) => isFirst(other) - isFirst(one))) {
      (heads.get(head) ?? heads.set(head, []).get(head))!.push(name);
    }
    return { heads, names: new Set(all.map((it) => it.name)) };
  }, [all]);
  const trunk = (branch ?? all.find((it) => it.name === home))?.head;
  const layout = useMemo(() => layOut(loaded.latest ?? [], trunk), [loaded.latest]);
  return (
    <Await loaded={loaded} keep>
      {(commits) => (
        <div class="box column fit">
          <LongList
            label="Commits"
            items={commits}
            rowHeight={ROW_HEIGHT}
            selected={-1}
            select={({ id, branch: own }) =>
              go("commit", { branch: branch?.name ?? (names.has(own) ? own : home), id })
            }
          >
            {(commit, index) => {
              const here = heads.get(commit.id) ?? [];
              return (
                <>
                  <Lanes
                    {...{ layout, index }}
                    height={ROW_HEIGHT}
                    isHollow={commit.parents.length > 1}
                  />
                  <div class="two-lines">
                    <b>{describe(commit)}</b>
                    <small>
                      {commit.actor} {commit.branch && `on ${commit.branch} `}
                      {commit.thread_id !== null && `in thread ${commit.thread_id} `}·{" "}
                      <Time at={commit.time} />
                    </small>
                  </div>
                  {here.slice(0, NAMES_PER_COMMIT).map((name) => (
                    <span class="ref">{name}</span>
                  ))}
                  {here.length > NAMES_PER_COMMIT && (
                    <span class="badge">{count(here.length - NAMES_PER_COMMIT, "other")}</span>
                  )}
                  <span class="mono muted wide-only">{commit.id}</span>
                </>
              );
            }}
          </LongList>
          {commits.length >= limit && (
            <button class="expander" onClick={() => setLimit(limit * 3)}>
              Show older commits
            </button>
          )}
        </div>
      )}
    </Await>
  );
}
