// The threads and store items that a fork's merge would bring.

import type { JSX } from "preact";
import { get } from "../api";
import type { Op, ThreadChange } from "../api-types";
import { useLoad } from "../hooks";
import { toText } from "../json";
import { Pager, usePaging } from "./Pager";
import { Await } from "./states";

const CHANGES_PER_PAGE = 50;

interface Props {
  branch: string;
  revision?: string | null;
  total: number;
}

function Entry(props: { op: Op; name: string; sides: (string | null)[] }): JSX.Element {
  const [before, after] = props.sides;
  return (
    <div class="schema-change">
      <p>
        <span class={`badge ${props.op}`}>{props.op}</span> <b>{props.name}</b>
      </p>
      {before && <del>{before}</del>}
      {after && <ins>{after}</ins>}
    </div>
  );
}

function summary(side: ThreadChange["after"]): string | null {
  const cells = Object.entries(side ?? {}).map(([name, value]) => `${name}: ${toText(value)}`);
  return cells.join(", ") || null;
}

export function ChangedThreads({ branch, revision, total }: Props): JSX.Element {
  const paging = usePaging<string>([branch, revision]);
  const query = { revision, limit: CHANGES_PER_PAGE, cursor: paging.cursor };
  const loaded = useLoad(
    (signal) => get("/v1/branches/{branch}/diff/threads", { path: { branch }, query, signal }),
    [branch, query],
  );
  return (
    <Await loaded={loaded} keep>
      {({ items }) => (
        <>
          {items.map(({ op, id, before, after }) => (
            <Entry op={op} name={id} sides={[before, after].map(summary)} />
          ))}
          <Pager paging={paging} shown={items.length} next={loaded.value?.next} total={total} />
        </>
      )}
    </Await>
  );
}

export function ChangedItems({ branch, revision, total }: Props): JSX.Element {
  const paging = usePaging<string>([branch, revision]);
  const query = { revision, limit: CHANGES_PER_PAGE, cursor: paging.cursor };
  const loaded = useLoad(
    (signal) => get("/v1/branches/{branch}/diff/items", { path: { branch }, query, signal }),
    [branch, query],
  );
  return (
    <Await loaded={loaded} keep>
      {({ items }) => (
        <>
          {items.map(({ op, namespace, key, before, after }) => (
            <Entry
              op={op}
              name={[...namespace, key].join(" / ")}
              sides={[before, after].map((it) => (it === null ? null : JSON.stringify(it)))}
            />
          ))}
          <Pager paging={paging} shown={items.length} next={loaded.value?.next} total={total} />
        </>
      )}
    </Await>
  );
}
