import type { JSX } from "preact";
import { select } from "../../api";
import { useConsole } from "../../context";
import { bytes, count } from "../../format";
import { useLoad } from "../../hooks";
import { type Column, Grid } from "../../components/Grid";
import { Await } from "../../components/states";
import { href } from "../../route";

const EXAMPLE = "create role reviewer";

interface Role {
  name: string;
  max_forks: number | null;
  max_bytes: number | null;
}

type Grant = Record<"role" | "privilege", string> &
  Record<"branch" | "table_name" | "columns" | "threads" | "namespace", string | null>;

const list = (json: string | null, separator: string): string | null =>
  json && (JSON.parse(json) as string[]).join(separator);

const COLUMNS: Column<Grant>[] = [
  ["Right", (it) => <b>{it.privilege}</b>],
  ["Branches", (it) => it.branch ?? <span class="muted">all</span>],
  [
    "On",
    ({ table_name, columns, threads, namespace }) =>
      [
        table_name && `table ${table_name}`,
        columns && `columns ${list(columns, ", ")}`,
        threads && `threads ${threads}`,
        namespace && `namespace ${list(namespace, " / ")}`,
      ]
        .filter(Boolean)
        .join(" · ") || <span class="muted">everything</span>,
  ],
];

export function Roles(): JSX.Element {
  const { home, admin } = useConsole();
  const loaded = useLoad(
    (signal) =>
      Promise.all([
        select<Role>(home, "select * from system.roles order by name", [], signal),
        select<Grant>(home, "select * from system.grants", [], signal),
      ]),
    [],
  );
  return (
    <>
      <p class="muted">
        {admin ? (
          <>
            Change them <a href={href("sql", { q: EXAMPLE })}>in SQL</a>, with{" "}
            <code>create role</code>, <code>grant</code> and <code>revoke</code>.
          </>
        ) : (
          "Only an admin sees the other roles, and can change yours."
        )}
      </p>
      <Await loaded={loaded}>
        {([roles, grants]) =>
          roles.map(({ name, max_forks, max_bytes }) => {
            const rows = grants.filter((it) => it.role === name);
            return (
              <section class="box roles" aria-label={name}>
                <header>
                  <b class="grow">{name}</b>
                  {max_forks !== null && (
                    <span class="badge">up to {count(max_forks, "fork")}</span>
                  )}
                  {max_bytes !== null && <span class="badge">up to {bytes(max_bytes)}</span>}
                </header>
                {rows.length > 0 ? (
                  <Grid label={`Rights of ${name}`} columns={COLUMNS} rows={rows} />
                ) : (
                  <p class="muted padded">It can do nothing until it is granted a right.</p>
                )}
              </section>
            );
          })
        }
      </Await>
    </>
  );
}
