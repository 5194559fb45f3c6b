import type { JSX } from "preact";

const ring = (x: number, y: number, r = 1.75): string =>
  `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  branch: `${ring(4, 3)}${ring(4, 13)}${ring(12, 4.5)}M4 4.75v6.5M12 6.25c0 3-4 2.5-8 4`,
  merge: `${ring(4, 3)}${ring(4, 13)}${ring(12.5, 9)}M4 4.75v6.5M4.5 5c1 3 3 4 6.25 4`,
  commit: `${ring(8, 8, 2.75)}M1 8h4.25M10.75 8H15`,
  thread: "M2 2.5h12v8.5H7.5l-3 3v-3H2zM5 5.5h6M5 8h4",
  review: "M3 1.5h10v13H3zM8 4v4M6 6h4M6 11h4",
  sql: "M1.5 2.5h13v11h-13zM4.5 6l2 2-2 2M8.5 10.5h3",
  operations: `M2 4h7M12.5 4H14M2 12h1.5M7 12h7${ring(10.75, 4)}${ring(5.25, 12)}`,
  table: "M1.5 2.5h13v11h-13zM1.5 6h13M6 6v7.5",
  check: "M3 8.5l3.5 3.5L13 4.5",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  search: `${ring(7, 7, 4.5)}M10.5 10.5L14 14`,
  chevron: "M6 3.5L10.5 8 6 12.5",
  play: "M4.5 2.5l9 5.5-9 5.5z",
  trash: "M2.5 4h11M6 4V2h4v2M4 4l.5 10h7L12 4",
  clock: `${ring(8, 8, 6.25)}M8 4.5V8l2.5 1.5`,
  reset: "M2.5 2.5V6H6M2.75 6A5.75 5.75 0 1 1 2.5 9.5",
  compare: "M2 5h11M10.5 2.5L13 5l-2.5 2.5M14 11H3M5.5 8.5L3 11l2.5 2.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): JSX.Element {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
