import type { JSX } from "preact";
import { quoteName } from "../../format";
import type { Loaded } from "../../hooks";
import { Icon } from "../../components/Icon";
import { Await } from "../../components/states";
import { BUILT_IN, type Table } from "./schema";

interface Props {
  tables: Loaded<Table[]>;
  show: (sql: string) => void;
}

export function SchemaBrowser({ tables, show }: Props): JSX.Element {
  const preview = (table: string) => () => show(`select * from ${table}`);
  return (
    <aside class="box column schema" aria-label="Schema">
      <header>
        <b>Tables</b>
      </header>
      <div class="pane">
        <Await loaded={tables} keep>
          {(all) => (
            <>
              {all.length === 0 && (
                <p class="muted">
                  None yet. Run <code>create table</code> here, or <code>anabranch import</code>.
                </p>
              )}
              {all.map(({ name, type, columns }) => (
                <details key={name} open={all.length <= 4}>
                  <summary>
                    <Icon name="chevron" /> <b>{name}</b>
                    {type !== "table" && <span class="badge">{type}</span>}
                  </summary>
                  {columns.map((column) => (
                    <p>
                      <span>{column.name}</span>
                      <small>
                        {column.type.toLowerCase()} {column.isKey && "key"}
                      </small>
                    </p>
                  ))}
                  <button class="link" onClick={preview(quoteName(name))}>
                    Show its rows
                  </button>
                </details>
              ))}
            </>
          )}
        </Await>
        {Object.entries(BUILT_IN).map(([schema, names]) => (
          <details>
            <summary>
              <Icon name="chevron" /> <span class="muted">{schema}.*</span>
            </summary>
            {names.map((name) => (
              <button class="link" onClick={preview(`${schema}.${name}`)}>
                {name}
              </button>
            ))}
          </details>
        ))}
      </div>
    </aside>
  );
}
