import type { ComponentChildren, JSX } from "preact";
import type { Json } from "../json";
import { Value } from "./values";

export type Column<T> = [title: string, cell: (row: T) => ComponentChildren];

export function Grid<T>(props: { label: string; columns: Column<T>[]; rows: T[] }): JSX.Element {
  return (
    <div class="scroll" tabIndex={0} role="region" aria-label={props.label}>
      <table class="grid">
        <thead>
          <tr>
            {props.columns.map(([title]) => (
              <th scope="col">{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.map((row) => (
            <tr>
              {props.columns.map(([, cell]) => (
                <td>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export const valueColumns = (names: string[]): Column<Json[]>[] =>
  names.map((name, at) => [name, (row) => <Value value={row[at]} />]);
