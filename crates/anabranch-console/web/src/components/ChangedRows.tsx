import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Change } from "../api-types";
import { count, keyText } from "../format";
import { own, same, toText } from "../json";
import { href } from "../route";
import { Value } from "./values";

/** A wider table starts without the columns in which nothing has changed. */
const NARROW_COLUMNS = 5;

interface Props {
  branch: string;
  table: string;
  changes: Change[];
}

const differs = ({ before, after }: Change, column: string): boolean =>
  !same(own(before, column), own(after, column));

function Cell(props: { change: Change; side: "before" | "after"; column: string }): JSX.Element {
  const { change, side, column } = props;
  const [before, after] = [own(change.before, column), own(change.after, column)];
  const isMarked = before !== undefined && after !== undefined && differs(change, column);
  const quoted = isMarked && toText(before).trim() === toText(after).trim();
  const value = <Value value={side === "before" ? before : after} quoted={quoted} />;
  return <td>{isMarked ? <mark>{value}</mark> : value}</td>;
}

export function ChangedRows({ branch, table, changes }: Props): JSX.Element {
  const [showsAll, setShowsAll] = useState(false);
  const names = changes.flatMap((it) => Object.keys({ ...it.after, ...it.before }));
  const all = [...new Set(names)];
  const matters = (column: string): boolean =>
    changes.some((it) => own(it.key, column) !== undefined || differs(it, column));
  const columns = showsAll || all.length <= NARROW_COLUMNS ? all : all.filter(matters);
  const line = (change: Change, side: "before" | "after"): JSX.Element | null =>
    change[side] && (
      <tr class={side}>
        <th scope="row" class="sign">
          {side === "before" ? (
            <span aria-label="before">−</span>
          ) : change.key ? (
            <a
              href={href("lineage", { branch, table, key: JSON.stringify(change.key) })}
              title={`Lineage of ${keyText(change.key)}`}
            >
              +
            </a>
          ) : (
            <span aria-label="after">+</span>
          )}
        </th>
        {columns.map((column) => (
          <Cell {...{ change, side, column }} />
        ))}
      </tr>
    );
  return (
    <>
      <div class="scroll" tabIndex={0} role="region" aria-label={`Changes in ${table}`}>
        <table class="grid diff">
          <thead>
            <tr>
              <td class="sign" />
              {columns.map((column) => (
                <th scope="col">{column}</th>
              ))}
            </tr>
          </thead>
          {changes.map((change) => (
            <tbody>
              {line(change, "before")}
              {line(change, "after")}
            </tbody>
          ))}
        </table>
      </div>
      {columns.length < all.length && (
        <button class="expander" onClick={() => setShowsAll(true)}>
          Show {count(all.length - columns.length, "unchanged column")}
        </button>
      )}
    </>
  );
}
