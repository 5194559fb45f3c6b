import type { JSX } from "preact";
import type { Conflict } from "../../api-types";
import { keyText } from "../../format";
import { type Json, toText } from "../../json";
import { LongText, Value } from "../../components/values";
import type { Reviewed } from "./MergeBox";

/** A query's first rows, or else an error, a cell, a row or a number of changed rows. */
function Outcome({ value }: { value: Json }): JSX.Element {
  if (!Array.isArray(value)) return <Value value={value} />;
  if (value.length === 0) return <span class="value absent">no rows</span>;
  return (
    <>
      {value.map((row) => (
        <span class="value code">
          {Array.isArray(row) && row.map((cell) => toText(cell)).join(", ")}
        </span>
      ))}
    </>
  );
}

export function StaleCard({ conflict, fork }: { conflict: Conflict; fork: Reviewed }): JSX.Element {
  const { table, key, column, sql, parameters, base, target, thread_id, node, hint } = conflict;
  // The rest is advice for a caller of the API.
  const [what] = hint.split(" Do the work again");
  return (
    <fieldset class="conflict">
      <legend>
        <b class="mono">{table}</b> {key && <span class="mono muted">{keyText(key)}</span>}{" "}
        {column !== null && <span class="ref">{column}</span>} <span class="badge">stale</span>{" "}
        {thread_id !== null && (
          <span class="muted">
            in thread {thread_id}
            {node !== null && `, node ${node}`}
          </span>
        )}
      </legend>
      <div class="sides">
        {sql !== null && (
          <div class="side base">
            <span class="choice">Statement</span>
            <span class="value code">
              <LongText text={sql} />
            </span>
            {parameters.length > 0 && <span class="muted">with {toText(parameters)}</span>}
          </div>
        )}
        {(base !== null || target !== null) && (
          <>
            <div class="side">
              <span class="choice">Then, in {fork.name}</span>
              <Outcome value={base} />
            </div>
            <div class="side">
              <span class="choice">Now, on {fork.parent}</span>
              <Outcome value={target} />
            </div>
          </>
        )}
      </div>
      <p class="muted">{what}</p>
    </fieldset>
  );
}
