import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count } from "../../format";
import { isObject, type Json, type JsonObject, own, same, toText } from "../../json";
import { LongText } from "../../components/values";

const AT_FIRST = 50;

interface Difference {
  path: string;
  before?: Json;
  after?: Json;
}

function differences(path: string, before?: Json, after?: Json): Difference[] {
  if (isObject(before) && isObject(after)) {
    const keys = [...new Set([...Object.keys(after), ...Object.keys(before)])];
    const inner = (key: string): string => (path ? `${path}.${key}` : key);
    return keys.flatMap((key) => differences(inner(key), own(before, key), own(after, key)));
  }
  // A workspace's key only names the data, whose changes are shown beside this.
  const isDataKey = typeof after === "string" && after.startsWith("anabranch:1:");
  if (isDataKey || same(before, after)) return [];
  if (!Array.isArray(after) || after.length === 0 || !Array.isArray(before ?? [])) {
    return [{ path, before, after }];
  }
  const old = (before ?? []) as Json[];
  const places = Array.from({ length: Math.max(old.length, after.length) }, (_, at) => at);
  return places.flatMap((at) =>
    same(old[at], after[at]) ? [] : differences(`${path}[${at}]`, old[at], after[at]),
  );
}

/** A framework's message has a dozen fields that are nearly always empty. */
function shown(value: Json): string {
  const isEmpty = (it: Json): boolean => ["null", "{}", "[]"].includes(JSON.stringify(it));
  const isMessage = isObject(value) && "content" in value && "response_metadata" in value;
  const kept = isMessage ? Object.entries(value).filter(([, it]) => !isEmpty(it)) : undefined;
  return JSON.stringify(kept ? Object.fromEntries(kept) : value, null, 2);
}

export function StateDiff(props: { before: JsonObject; after: JsonObject }): JSX.Element {
  const { before, after } = props;
  const all = useMemo(() => differences("", before, after), [before, after]);
  const [limit, setLimit] = useState(AT_FIRST);
  const [showsWhole, setShowsWhole] = useState(false);
  return (
    <div class="pane stack" tabIndex={0}>
      {all.length === 0 && <p class="muted">The state did not change.</p>}
      {all.slice(0, limit).map((it) => (
        <div class="state-change">
          <b class="mono">{it.path}</b>
          {it.before !== undefined && (
            <del>
              <LongText text={shown(it.before)} />
            </del>
          )}
          {it.after !== undefined && (
            <ins>
              <LongText text={shown(it.after)} />
            </ins>
          )}
        </div>
      ))}
      {all.length > limit && (
        <button onClick={() => setLimit(limit * 4)}>
          Show more of {count(all.length - limit, "other change")}
        </button>
      )}
      <details onToggle={(event) => setShowsWhole(event.currentTarget.open)}>
        <summary>The whole state</summary>
        <pre>{showsWhole && <LongText text={toText(after, 2)} limit={20_000} />}</pre>
      </details>
    </div>
  );
}
