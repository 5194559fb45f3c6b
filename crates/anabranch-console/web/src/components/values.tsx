// Stored values and names, always as text.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { count, fromNow } from "../format";
import { isNumber, isObject, type Json, toText } from "../json";
import { href } from "../route";

export function LongText({ text, limit = 300 }: { text: string; limit?: number }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  if (isOpen || text.length <= limit * 1.2) return <>{text}</>;
  return (
    <>
      {text.slice(0, limit)}…{" "}
      <button class="link" onClick={() => setOpen(true)}>
        show all {count(text.length, "character")}
      </button>
    </>
  );
}

/** `quoted` tells the text "1" from the number where both are in sight. */
export function Value({ value, quoted }: { value?: Json; quoted?: boolean }): JSX.Element | null {
  if (value === undefined) return null;
  if (value === null) return <span class="value absent">NULL</span>;
  if (value === "" && !quoted) return <span class="value absent">empty</span>;
  const hex = isObject(value) ? value.$hex : undefined;
  const text = typeof hex === "string" ? `x'${hex}'` : toText(value, 2);
  const kind = isNumber(value) ? "number" : typeof value === "string" ? "text" : "code";
  return (
    <span class={`value ${kind}`}>
      <LongText text={quoted && kind === "text" ? `"${text}"` : text} />
    </span>
  );
}

export function Time({ at }: { at: string | null }): JSX.Element | null {
  return at === null ? null : (
    <time dateTime={at} title={new Date(at).toLocaleString(undefined, { timeZoneName: "short" })}>
      {fromNow(at)}
    </time>
  );
}

export function BranchLink({ name }: { name: string }): JSX.Element {
  return (
    <a class="ref" href={href("branches", { branch: name })}>
      {name}
    </a>
  );
}

export function CommitLink({ id, branch }: { id: string; branch: string }): JSX.Element {
  return (
    <a class="mono" href={href("commit", { branch, id })}>
      {id}
    </a>
  );
}
