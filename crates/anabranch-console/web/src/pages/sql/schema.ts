import { select } from "../../api";

export interface Table {
  name: string;
  type: string;
  columns: { name: string; type: string; isKey: boolean }[];
}

export const BUILT_IN = {
  agent: ["threads", "checkpoints", "messages", "writes", "attempts", "store"],
  system: [
    ...["branches", "commits", "tags", "audit", "lineage", "effects", "roles", "grants"],
    ...["holds", "merge_rules", "cursors", "syncs", "discarded"],
  ],
};

const TABLES = `select name, type from pragma_table_list
  where schema = 'main' and type != 'shadow' and name not glob 'sqlite_*' order by name`;
const COLUMNS = `select it.value as owner, info.name, info.type, info.pk
  from json_each(?) it cross join pragma_table_info(it.value) info`;

type ColumnRow = { owner: string; name: string; type: string; pk: number };

export async function loadTables(
  branch: string,
  at: string | undefined,
  signal: AbortSignal,
): Promise<Table[]> {
  const tables = await select<Omit<Table, "columns">>(branch, TABLES, [], signal, at);
  const columnsOf = (some: typeof tables): Promise<ColumnRow[]> =>
    select(branch, COLUMNS, [JSON.stringify(some.map((it) => it.name))], signal, at);
  // A view whose table is gone has no columns to tell.
  const columns = await columnsOf(tables).catch(() =>
    columnsOf(tables.filter((it) => it.type !== "view")),
  );
  const found = new Map(tables.map((it) => [it.name, { ...it, columns: [] as Table["columns"] }]));
  for (const { owner, name, type, pk } of columns) {
    found.get(owner)?.columns.push({ name, type, isKey: pk > 0 });
  }
  return [...found.values()];
}
