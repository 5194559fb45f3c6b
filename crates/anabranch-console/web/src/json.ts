// JSON that keeps each number as the server wrote it. JavaScript would round an id of 64 bits, and
// could not tell 1 from 1.0.

export class ExactNumber {
  constructor(readonly text: string) {}

  toJSON(): unknown {
    const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };
    return rawJSON ? rawJSON(this.text) : Number(this.text);
  }
}

export type Json = null | boolean | number | string | ExactNumber | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

export function parse(text: string): Json {
  const revive = (_: string, value: unknown, context?: { source?: string }): unknown =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? new ExactNumber(context.source)
      : value;
  return JSON.parse(text, revive) as Json;
}

export function isNumber(value: Json | undefined): value is number | ExactNumber {
  return typeof value === "number" || value instanceof ExactNumber;
}

export function toNumber(value: number | ExactNumber): number {
  return typeof value === "number" ? value : Number(value.text);
}

export function isObject(value: Json | undefined): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);
}

/** A key that a user chose may be one that every object inherits, such as `constructor`. */
export function own(object: JsonObject | null, key: string): Json | undefined {
  return object && Object.hasOwn(object, key) ? object[key] : undefined;
}

export function same(one: Json | undefined, other: Json | undefined): boolean {
  return one === other || JSON.stringify(one) === JSON.stringify(other);
}

export function toText(value: Json, indent?: number): string {
  return typeof value === "string" ? value : JSON.stringify(value, null, indent);
}

/** What is typed into a field: a number if it is written as one, and otherwise text. */
export function numberIn(text: string): ExactNumber | undefined {
  return /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text) ? new ExactNumber(text) : undefined;
}
