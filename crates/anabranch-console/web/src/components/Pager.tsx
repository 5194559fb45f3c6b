import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { grouped } from "../format";

export interface Paging<C> {
  /** Undefined on the first page. */
  cursor?: C;
  /** How many items come before this page. */
  offset: number;
  forward: (cursor: C, shown: number) => void;
  back: () => void;
}

/** It goes back to the first page whenever one of `inputs` changes. */
export function usePaging<C>(inputs: unknown[]): Paging<C> {
  const key = JSON.stringify(inputs);
  const [state, setState] = useState({ key, trail: [] as { cursor: C; offset: number }[] });
  const trail = state.key === key ? state.trail : [];
  const { cursor, offset = 0 } = trail.at(-1) ?? {};
  return {
    cursor,
    offset,
    forward: (next, shown) =>
      setState({ key, trail: [...trail, { cursor: next, offset: offset + shown }] }),
    back: () => setState({ key, trail: trail.slice(0, -1) }),
  };
}

export function Pager<C>(props: {
  paging: Paging<C>;
  shown: number;
  next: C | null | undefined;
  total?: number;
}): JSX.Element | null {
  const { paging, shown, next, total } = props;
  if (paging.offset === 0 && next === null) return null;
  // A disabled button would lose the focus.
  return (
    <nav class="pager" aria-label="Pages">
      <span>
        {grouped(paging.offset + 1)}–{grouped(paging.offset + shown)}
        {total !== undefined && ` of ${grouped(total)}`}
      </span>
      <button aria-disabled={paging.offset === 0} onClick={paging.back}>
        Previous
      </button>
      <button
        aria-disabled={next == null}
        onClick={() => next == null || paging.forward(next, shown)}
      >
        Next
      </button>
    </nav>
  );
}
