// A list of any length. Only the rows in sight are drawn, and the keyboard moves through it.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";

const SPARE_ROWS = 8;

interface Props<T> {
  label: string;
  items: T[];
  rowHeight: number;
  /** Its index, or -1. */
  selected: number;
  select: (item: T) => void;
  /** Whether moving with the keyboard selects at once. Otherwise Enter does. */
  follows?: boolean;
  onSight?: (first: number, end: number) => void;
  children: (item: T, index: number) => ComponentChildren;
}

export function LongList<T>(props: Props<T>): JSX.Element {
  const { items, rowHeight, selected, select, onSight } = props;
  const [box, id] = [useRef<HTMLDivElement>(null), useId()];
  const [{ top, height }, setView] = useState({ top: 0, height: 800 });
  const [active, setActive] = useState(selected);
  const measure = (): void => {
    if (box.current) setView({ top: box.current.scrollTop, height: box.current.clientHeight });
  };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    observer.observe(box.current!);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => setActive(selected), [selected]);
  useLayoutEffect(() => {
    const { scrollTop, clientHeight } = box.current!;
    const lowest = (active + 1) * rowHeight - clientHeight;
    box.current!.scrollTop = Math.min(Math.max(scrollTop, lowest), active * rowHeight);
    measure();
  }, [active, rowHeight]);

  const first = Math.max(0, Math.floor(top / rowHeight) - SPARE_ROWS);
  const end = Math.min(items.length, Math.ceil((top + height) / rowHeight) + SPARE_ROWS);
  useEffect(() => onSight?.(first, end), [first, end, items]);

  const onKeyDown = (event: KeyboardEvent): void => {
    const [page, all] = [Math.floor(height / rowHeight), items.length];
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, Enter: 0, " ": 0 };
    const leaps = { PageDown: page, PageUp: -page, End: all, Home: -all };
    const step = new Map(Object.entries({ ...steps, ...leaps })).get(event.key);
    const next = Math.max(0, Math.min(all - 1, active + (step ?? 0)));
    const item = items[next];
    if (step === undefined || item === undefined || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    setActive(next);
    if (props.follows || step === 0) select(item);
  };
  return (
    <div
      ref={box}
      class="long-list"
      role="listbox"
      tabIndex={0}
      aria-label={props.label}
      aria-activedescendant={active >= first && active < end ? `${id}-${active}` : undefined}
      onScroll={measure}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: `${items.length * rowHeight}px` }}>
        {items.slice(first, end).map((item, offset) => {
          const index = first + offset;
          return (
            <div
              key={index}
              id={`${id}-${index}`}
              role="option"
              class={index === active ? "active" : undefined}
              aria-selected={index === selected}
              aria-posinset={index + 1}
              aria-setsize={items.length}
              style={{ top: `${index * rowHeight}px`, height: `${rowHeight}px` }}
              onClick={() => select(item)}
            >
              {props.children(item, index)}
            </div>
          );
        })}
      </div>
    </div>
  );
}
