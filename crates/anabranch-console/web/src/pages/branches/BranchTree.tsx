import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { select } from "../../api";
import type { Branch } from "../../api-types";
import { useConsole } from "../../context";
import { bytes, count } from "../../format";
import { useLoad, useSettled } from "../../hooks";
import { SearchField } from "../../components/fields";
import { Icon } from "../../components/Icon";
import { LongList } from "../../components/LongList";
import { Empty } from "../../components/states";
import { Time } from "../../components/values";
import { amend, href } from "../../route";

const MAX_INDENT = 6;
const SIZES = `select name, own_bytes from json_each(?) cross join system.branches
  where name = value`;

export interface Listed extends Branch {
  protection: string | null;
}

/** A size costs a walk over the branch's pages, so only those in sight are asked for. */
export function useSizes(branches: Branch[]): Map<string, number> {
  const { home } = useConsole();
  const names = useSettled(JSON.stringify(branches.map((it) => it.name)), 60);
  const { latest = [] } = useLoad(
    (signal) => select<{ name: string; own_bytes: number }>(home, SIZES, [names], signal),
    [names],
  );
  return new Map(latest.map((it) => [it.name, it.own_bytes]));
}

/** Each branch after its parent, the newest fork first. */
function inTreeOrder(all: Listed[]): (Listed & { depth: number })[] {
  const names = new Set(all.map((it) => it.name));
  const forks = new Map<string | null, Listed[]>();
  const rank = (it: Listed): string => (it.name === "main" ? "~" : it.created_at);
  for (const branch of all.toSorted((one, other) => (rank(one) < rank(other) ? -1 : 1))) {
    const parent = branch.parent !== null && names.has(branch.parent) ? branch.parent : null;
    (forks.get(parent) ?? forks.set(parent, []).get(parent))!.push(branch);
  }
  const stack = (forks.get(null) ?? []).map((it) => ({ ...it, depth: 0 }));
  const ordered: typeof stack = [];
  for (let next; (next = stack.pop());) {
    ordered.push(next);
    for (const fork of forks.get(next.name) ?? []) stack.push({ ...fork, depth: next.depth + 1 });
  }
  return ordered;
}

export function BranchTree({ all }: { all: Listed[] }): JSX.Element {
  const { branch, q = "" } = useConsole().params;
  const tree = useMemo(() => inTreeOrder(all), [all]);
  const shown = useMemo(
    () => tree.filter((it) => it.name.toLowerCase().includes(q.toLowerCase())),
    [tree, q],
  );
  const [sight, setSight] = useState<[number, number]>([0, 0]);
  const sizes = useSizes(shown.slice(...sight));
  return (
    <aside class="box column">
      <header>
        <SearchField label="Find a branch" />
      </header>
      {shown.length === 0 && (
        <Empty icon="search" title="No branch matches">
          Try a shorter part of its name.
        </Empty>
      )}
      <LongList
        label="Branches"
        items={shown}
        rowHeight={52}
        selected={shown.findIndex((it) => it.name === branch)}
        select={(it) => amend({ branch: it.name })}
        onSight={(first, end) => setSight([first, end])}
      >
        {({ name, depth, created_at, expires_at, protection }) => (
          <>
            <span class="indent" style={{ "--depth": q ? 0 : Math.min(depth, MAX_INDENT) }} />
            <Icon name={protection ? "lock" : "branch"} />
            <div class="two-lines">
              <b title={name}>{name}</b>
              <small>
                <Time at={created_at} />
                {sizes.has(name) && ` · ${bytes(sizes.get(name)!)}`}
                {expires_at && (
                  <span class="attention">
                    {" · expires "}
                    <Time at={expires_at} />
                  </span>
                )}
              </small>
            </div>
          </>
        )}
      </LongList>
      <footer>
        {count(shown.length, "branch", "branches")}
        {branch !== undefined && <a href={href("branches", { q })}>Graph of all</a>}
      </footer>
    </aside>
  );
}
