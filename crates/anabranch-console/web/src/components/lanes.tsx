// A graph of commits or checkpoints, newest first, drawn row by row.

import type { JSX } from "preact";

const LANE_WIDTH = 14;
/** Any further lanes are drawn as the last. */
const MAX_LANES = 12;
const COLOURS = 6;

export interface Row {
  lane: number;
  /** The lanes that pass it by, those that end in it from above, and those of its parents. */
  passing: number[];
  above: number[];
  below: number[];
}

export interface Layout {
  rows: Row[];
  width: number;
}

/** The first lane is kept for `trunk` and its first parents. */
export function layOut(nodes: { id: string; parents: string[] }[], trunk?: string): Layout {
  // Each lane's next node.
  const awaited: (string | null | undefined)[] = trunk === undefined ? [] : [null];
  const free = (): number => {
    const lane = awaited.indexOf(undefined);
    return lane < 0 ? awaited.length : lane;
  };
  const drawn = (lanes: number[]): number[] => [
    ...new Set(lanes.map((lane) => Math.min(lane, MAX_LANES - 1))),
  ];
  let lanes = 1;
  const rows = nodes.map(({ id, parents }) => {
    const above = awaited.flatMap((it, lane) => (it === id ? [lane] : []));
    const passing = awaited.flatMap((it, lane) => (it && it !== id ? [lane] : []));
    const lane = id === trunk ? 0 : (above[0] ?? free());
    for (const ended of [...above, lane]) awaited[ended] = undefined;
    const below = parents.map((parent, at) => {
      const next = at === 0 ? lane : awaited.includes(parent) ? awaited.indexOf(parent) : free();
      awaited[next] = parent;
      return next;
    });
    lanes = Math.max(lanes, awaited.length);
    const own = Math.min(lane, MAX_LANES - 1);
    return { lane: own, passing: drawn(passing), above: drawn(above), below: drawn(below) };
  });
  return { rows, width: Math.min(lanes, MAX_LANES) * LANE_WIDTH };
}

export function Lanes(props: {
  layout: Layout;
  index: number;
  height: number;
  isHollow?: boolean;
}): JSX.Element {
  const { layout, height } = props;
  const { lane, passing, above, below } = layout.rows[props.index]!;
  const x = (at: number): number => (at + 0.5) * LANE_WIDTH;
  const colour = (at: number): string => `lane-${at % COLOURS}`;
  const middle = height / 2;
  const curve = (other: number, edge: number): JSX.Element => (
    <path
      class={colour(other)}
      d={`M${x(other)} ${edge}Q${x(other)} ${middle} ${x(lane)} ${middle}`}
    />
  );
  return (
    <svg class="lanes" width={layout.width} height={height} aria-hidden="true">
      {passing.map((at) => (
        <path class={colour(at)} d={`M${x(at)} 0V${height}`} />
      ))}
      {above.map((at) => curve(at, 0))}
      {below.map((at) => curve(at, height))}
      <circle
        class={`${colour(lane)} ${props.isHollow ? "hollow" : ""}`}
        cx={x(lane)}
        cy={middle}
        r="4"
      />
    </svg>
  );
}
