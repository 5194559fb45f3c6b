import type { JSX } from "preact";
import { useId, useState } from "preact/hooks";
import type { Conflict } from "../../api-types";
import { keyText, sentence } from "../../format";
import { isNumber, type Json, numberIn } from "../../json";
import { Value } from "../../components/values";
import type { Reviewed } from "./MergeBox";

export type Resolution = "source" | "target" | { value: Json };

interface Props {
  conflict: Conflict;
  fork: Reviewed;
  choice?: Resolution;
  /** Undefined while a typed value is not valid. */
  choose: (choice?: Resolution) => void;
}

const isJsonObject = (value: Json): boolean => typeof value === "string" && value.startsWith("{");

type Kind = "text" | "number" | "NULL";

function OwnValue({ conflict, choice, choose, group }: Props & { group: string }): JSX.Element {
  const wasNumber = [conflict.source, conflict.target].some(isNumber);
  const [draft, setDraft] = useState({ text: "", kind: (wasNumber ? "number" : "text") as Kind });
  const [wasPicked, setPicked] = useState(false);
  const isPicked = wasPicked && typeof choice !== "string";
  const update = (next: typeof draft): void => {
    const value = { text: next.text, number: numberIn(next.text.trim()), NULL: null }[next.kind];
    setDraft(next);
    setPicked(true);
    choose(value === undefined ? undefined : { value });
  };
  return (
    <div class="side">
      <label class="choice">
        <input type="radio" name={group} checked={isPicked} onChange={() => update(draft)} />
        Another value
      </label>
      <div class="toolbar">
        <input
          class="grow"
          aria-label="Value"
          aria-invalid={isPicked && !choice}
          disabled={draft.kind === "NULL"}
          value={draft.text}
          onInput={(event) => update({ ...draft, text: event.currentTarget.value })}
        />
        <select
          aria-label="Type"
          value={draft.kind}
          onChange={(event) => update({ ...draft, kind: event.currentTarget.value as Kind })}
        >
          {["text", "number", "NULL"].map((kind) => (
            <option value={kind}>{kind}</option>
          ))}
        </select>
      </div>
      {isPicked && !choice && <small class="failed">Type a number, such as 1250.5</small>}
    </div>
  );
}

export function ConflictCard(props: Props): JSX.Element {
  const { conflict, fork, choice, choose } = props;
  const { id, kind, table, key, column } = conflict;
  const [group, isCell] = [useId(), kind === "cell" || kind === "insert"];
  const shown = (value: Json): JSX.Element =>
    value === null && !isCell ? (
      <span class="value absent">{kind === "unique" ? "no row with this key" : "none"}</span>
    ) : (
      <Value value={value} />
    );
  const side = (which: "source" | "target", verb: string, name: string): JSX.Element => (
    <label class="side">
      <span class="choice">
        {id !== null && (
          <input
            type="radio"
            name={group}
            checked={choice === which}
            onChange={() => choose(which)}
          />
        )}
        {id === null ? "In" : verb} {name}
      </span>
      {shown(conflict[which])}
    </label>
  );
  return (
    <fieldset class="conflict">
      <legend>
        <b class="mono">{table}</b> {key && <span class="mono muted">{keyText(key)}</span>}{" "}
        {column !== null && <span class="ref">{column}</span>}{" "}
        {!isCell && <span class="badge">{kind.replace("_", " ")}</span>}
      </legend>
      <div class="sides">
        <div class="side base">
          <span class="choice">Before both</span>
          {shown(conflict.base)}
        </div>
        {side("target", "Keep", fork.parent)}
        {side("source", "Take", fork.name)}
        {isCell && id !== null && <OwnValue {...props} group={group} />}
      </div>
      {isCell && [conflict.source, conflict.target].every(isJsonObject) && (
        <p class="muted">
          JSON is merged key by key. Choosing a side decides only the keys that both have changed.
        </p>
      )}
      {id === null && (
        <p class="muted">
          {sentence(conflict.hint)} No choice settles this: edit one of the branches with SQL.
        </p>
      )}
    </fieldset>
  );
}
