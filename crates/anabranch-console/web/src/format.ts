import { type JsonObject, toText } from "./json";

const SPANS: [Intl.RelativeTimeFormatUnit, number][] = [
  ["year", 31_557_600],
  ["month", 2_629_800],
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export const grouped = (number: number): string => number.toLocaleString("en");

export function count(number: number, one: string, many = `${one}s`): string {
  return `${grouped(number)} ${number === 1 ? one : many}`;
}

export function bytes(size: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), units.length - 1);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

export function duration(seconds: number): string {
  const [unit, size] = SPANS.slice(2).find(([, size]) => seconds >= size) ?? ["second", 1];
  return count(Number((seconds / size).toFixed(1)), unit);
}

export function fromNow(time: string): string {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const span = SPANS.find(([, size]) => Math.abs(seconds) >= size);
  if (span) return RELATIVE.format(Math.round(seconds / span[1]), span[0]);
  return seconds > 5 ? "within a minute" : "just now";
}

export const keyText = (key: JsonObject): string =>
  Object.entries(key)
    .map(([name, value]) => `${name} = ${toText(value)}`)
    .join(", ");

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export const sentence = (text: string): string =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
