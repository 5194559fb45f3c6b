// The server's HTTP API. `/openapi.json` describes it.

import { setToken, token } from "./credential";
import { type Json, type JsonObject, parse } from "./json";
import { type Params, queryString } from "./route";

export interface Session {
  database: string;
  role: string;
  admin: boolean;
}

export interface Page<T> {
  items: T[];
  next: string | null;
}

export interface Rows {
  columns: string[];
  rows: Json[][];
  rowcount: number | null;
  next: string | null;
  cut?: boolean;
}

export interface Branch {
  name: string;
  parent: string | null;
  head: string;
  created_at: string;
  expires_at: string | null;
}

export interface Counts {
  table: string;
  inserted: number;
  updated: number;
  deleted: number;
}

export interface SchemaChange {
  op: "create" | "drop" | "rename" | "alter";
  kind: string;
  table: string;
  name: string;
  before: string | null;
  after: string | null;
}

export interface DiffSummary {
  revision: string | null;
  schema: SchemaChange[];
  counts: Counts[];
}

export interface Change {
  table: string;
  op: "insert" | "update" | "delete";
  key: JsonObject | null;
  before: JsonObject | null;
  after: JsonObject | null;
}

export interface Conflict {
  id: string | null;
  kind: string;
  table: string;
  key: JsonObject | null;
  column: string | null;
  base: Json;
  source: Json;
  target: Json;
  hint: string;
}

export interface MergeResult {
  commit: string | null;
  counts: Counts[];
  threads: number;
  conflicts: Conflict[];
  conflict_count: number;
}

export interface Message {
  id: string | null;
  role: string;
  content: string;
  tool_calls: string | null;
}

export interface Inspection {
  state: JsonObject;
  messages: Message[];
}

export class ApiError extends Error {
  constructor(
    readonly kind: string,
    message: string,
  ) {
    super(message);
  }
}

interface Options {
  query?: Params;
  body?: object;
  signal?: AbortSignal;
  token?: string;
}

export async function request<T>(method: string, path: string, options: Options = {}): Promise<T> {
  const { query = {}, body, signal } = options;
  const bearer = options.token ?? token();
  const headers: HeadersInit = bearer ? { authorization: `Bearer ${bearer}` } : {};
  let response: Response, answer: unknown;
  try {
    const init = { method, headers, signal, body: body && JSON.stringify(body) };
    response = await fetch(`..${path}${queryString(query)}`, init);
    answer = parse(await response.text());
  } catch {
    const why = signal?.aborted ? "The request was stopped." : "The server does not answer.";
    throw new ApiError(signal?.aborted ? "interrupted" : "unreachable", why);
  }
  if (response.ok) return answer as T;
  if (response.status === 401 && bearer !== null && bearer === token()) setToken(null);
  const { kind, message } = answer as { kind: string; message: string };
  throw new ApiError(kind, message);
}

export const get = <T>(path: string, query?: Params, signal?: AbortSignal): Promise<T> =>
  request("GET", path, { query, signal });

export const post = <T>(path: string, body: object = {}, signal?: AbortSignal): Promise<T> =>
  request("POST", path, { body, signal });

export const onBranch = (branch: string): string => `/v1/branches/${encodeURIComponent(branch)}`;

export const onThread = (branch: string, thread: string): string =>
  `${onBranch(branch)}/threads/${encodeURIComponent(thread)}`;

/** Every row of a query, as objects. */
export async function select<T>(
  branch: string,
  sql: string,
  params: Json[],
  signal?: AbortSignal,
  at?: string,
): Promise<T[]> {
  const all: T[] = [];
  let cursor: string | null = null;
  do {
    const body = { sql, params, at, limit: 100_000, cursor };
    const page: Rows = await post(`${onBranch(branch)}/sql`, body, signal);
    for (const row of page.rows) {
      all.push(Object.fromEntries(page.columns.map((name, at) => [name, row[at]])) as T);
    }
    cursor = page.next;
  } while (cursor !== null);
  return all;
}
