import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { isNumber, type Json, toNumber, toText } from "../../json";
import { Empty } from "../../components/states";

const [WIDTH, HEIGHT, LEFT, BOTTOM, TOP] = [960, 300, 64, 30, 12];
const MAX_LABELS = 12;
const TICK = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

interface Props {
  columns: string[];
  rows: Json[][];
}

/** Round numbers that span the values, and zero. */
function ticksFor(values: number[]): number[] {
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = most / 4 - least / 4 || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((it) => it * unit >= rough) ?? 10);
  const first = Math.floor(least / step);
  const length = Math.max(2, Math.ceil(most / step) - first + 1);
  return Array.from({ length }, (_, at) => (first + at) * step);
}

function Plot(props: {
  labels: string[];
  values: (number | null)[];
  isLine: boolean;
  name: string;
}): JSX.Element {
  const { labels, values, isLine } = props;
  const ticks = ticksFor(values.filter((it) => it !== null));
  const [low, high, band] = [ticks[0]!, ticks.at(-1)!, (WIDTH - LEFT) / values.length];
  const y = (value: number): number =>
    TOP + ((high - value) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const x = (at: number): number => LEFT + (at + 0.5) * band;
  const every = Math.ceil(values.length / MAX_LABELS);
  const [letters, bar] = [Math.floor((band * every) / 7), Math.min(band * 0.75, 72)];
  const line = values.map((it, at) =>
    it === null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)} ${y(it)}`,
  );
  return (
    <svg
      class="chart"
      viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
      role="img"
      aria-label={`Chart of ${props.name}`}
    >
      {ticks.map((tick) => (
        <>
          <path class="rule" d={`M${LEFT} ${y(tick)}H${WIDTH}`} />
          <text x={LEFT - 8} y={y(tick) + 4} text-anchor="end">
            {TICK.format(tick)}
          </text>
        </>
      ))}
      {isLine && <path class="line" d={line.join("")} />}
      {labels.map((label, at) => {
        const value = values[at] ?? null;
        return (
          <g>
            <title>{`${label}: ${value}`}</title>
            {value !== null &&
              (isLine ? (
                <circle cx={x(at)} cy={y(value)} r="3" />
              ) : (
                <rect
                  x={x(at) - bar / 2}
                  y={y(Math.max(value, 0))}
                  width={bar}
                  height={Math.abs(y(value) - y(0))}
                  rx="2"
                />
              ))}
            {at % every === 0 && (
              <text x={x(at)} y={HEIGHT - 10} text-anchor="middle">
                {label.length > letters ? `${label.slice(0, letters - 1)}…` : label}
              </text>
            )}
          </g>
        );
      })}
    </svg>
  );
}

export function Chart({ columns, rows }: Props): JSX.Element {
  const places = columns.map((_, at) => at);
  const numeric = places.filter((at) => rows.some((row) => isNumber(row[at])));
  const [choice, setChoice] = useState({
    x: places.find((at) => !numeric.includes(at)) ?? 0,
    y: numeric.at(-1),
    kind: Number(rows.length > 40),
  });
  const { x, y, kind } = choice;
  if (y === undefined) {
    return (
      <Empty icon="table" title="Nothing to chart">
        Select a column of numbers too, such as <code>count(*)</code> with a <code>group by</code>.
      </Empty>
    );
  }
  const picker = (
    label: string,
    name: keyof typeof choice,
    options: number[],
    titles: string[],
  ): JSX.Element => (
    <label class="choice">
      {label}
      <select
        value={choice[name]}
        onChange={(event) => setChoice({ ...choice, [name]: Number(event.currentTarget.value) })}
      >
        {options.map((at) => (
          <option value={at}>{titles[at]}</option>
        ))}
      </select>
    </label>
  );
  const values = rows.map(({ [y]: it }) =>
    isNumber(it) && isFinite(toNumber(it)) ? toNumber(it) : null,
  );
  return (
    <div class="pane stack">
      <div class="toolbar">
        {picker("Show", "y", numeric, columns)}
        {picker("by", "x", places, columns)}
        {picker("as", "kind", [0, 1], ["bars", "a line"])}
      </div>
      <Plot
        labels={rows.map((row) => toText(row[x] ?? "NULL"))}
        values={values}
        isLine={kind === 1}
        name={columns[y]!}
      />
    </div>
  );
}
