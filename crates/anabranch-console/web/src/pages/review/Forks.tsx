import type { JSX } from "preact";
import { select } from "../../api";
import type { Branch } from "../../api-types";
import { useConsole } from "../../context";
import { bytes } from "../../format";
import { useLoad } from "../../hooks";
import { SearchField } from "../../components/fields";
import { type Column, Grid } from "../../components/Grid";
import { Pager, usePaging } from "../../components/Pager";
import { Await, Empty } from "../../components/states";
import { BranchLink, Time } from "../../components/values";
import { href } from "../../route";
import { useSizes } from "../branches/BranchTree";

const PER_PAGE = 50;
const FORKS = `select name, parent, head, created_at, expires_at, owner from system.branches
  where parent not null and instr(lower(name), lower(?))
  order by created_at desc limit ? offset ?`;

type Fork = Branch & { parent: string; owner: string | null };

export function Forks(): JSX.Element {
  const { home, params } = useConsole();
  const { q = "" } = params;
  const paging = usePaging<true>([q]);
  const loaded = useLoad(
    (signal) => select<Fork>(home, FORKS, [q, PER_PAGE + 1, paging.offset], signal),
    [q, paging.offset],
  );
  const sizes = useSizes(loaded.latest ?? []);
  const columns: Column<Fork>[] = [
    [
      "Fork",
      ({ name }) => (
        <a href={href("review", { branch: name })}>
          <b>{name}</b>
        </a>
      ),
    ],
    ["Into", (it) => <BranchLink name={it.parent} />],
    ["Owner", (it) => it.owner ?? <span class="muted">an admin</span>],
    ["Size", ({ name }) => sizes.has(name) && bytes(sizes.get(name)!)],
    ["Forked", (it) => <Time at={it.created_at} />],
    ["Expires", (it) => <Time at={it.expires_at} />],
  ];
  return (
    <div class="page stack">
      <header class="page-head">
        <h1>Forks to review</h1>
        <SearchField label="Find a fork" />
      </header>
      <Await loaded={loaded} keep>
        {(forks) => {
          const [rows, next] = [forks.slice(0, PER_PAGE), forks.length > PER_PAGE || null];
          return (
            <div class="box">
              {rows.length > 0 ? (
                <Grid label="Forks" {...{ columns, rows }} />
              ) : (
                <Empty icon="review" title={q ? "No fork matches" : "There are no forks"}>
                  Make one under <a href={href("branches")}>Branches</a>, or let an agent work on
                  one through <code>anabranch mcp</code>.
                </Empty>
              )}
              <Pager paging={paging} shown={rows.length} next={loaded.value && next} />
            </div>
          );
        }}
      </Await>
    </div>
  );
}
