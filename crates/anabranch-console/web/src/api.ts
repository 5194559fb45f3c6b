// Calls of the server's HTTP API. Their paths, parameters, bodies and replies are checked against
// `api-types.ts`.

import type { Error as Failure, ErrorKind, paths, Rows } from "./api-types";
import { setToken, token } from "./credential";
import { type Json, parse } from "./json";
import { type Params, queryString } from "./route";

type Method = "get" | "post" | "delete";
type Path<M extends Method> = {
  [P in keyof paths]: paths[P] extends Record<M, object> ? P : never;
}[keyof paths];

type JsonContent<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type Reply<Op> = Op extends { responses: { 200: infer Success } } ? JsonContent<Success> : never;

/** A query parameter that is null is left out. */
export type Query<Op> = Op extends { parameters: { query?: infer All } }
  ? { [Name in keyof All]: All[Name] | null }
  : never;

type Options<Op> = { query?: Query<Op>; signal?: AbortSignal; token?: string } & (Op extends {
  parameters: { path: infer Names };
}
  ? { path: Names }
  : unknown) &
  (Op extends { requestBody: infer Body } ? { body: JsonContent<Body> } : unknown);

export class ApiError extends Error {
  constructor(
    readonly kind: ErrorKind | "unreachable",
    message: string,
  ) {
    super(message);
  }
}

interface AnyOptions {
  path?: Record<string, string>;
  query?: Params;
  body?: object;
  signal?: AbortSignal;
  token?: string;
}

async function request(method: string, route: string, options: AnyOptions): Promise<unknown> {
  const { path: names = {}, query = {}, body, signal } = options;
  const path = route.replace(/{(\w+)}/g, (_, name: string) => encodeURIComponent(names[name]!));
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
  if (response.ok) return answer;
  if (response.status === 401 && bearer !== null && bearer === token()) setToken(null);
  const { kind, message } = answer as Failure;
  throw new ApiError(kind, message);
}

const caller =
  <M extends Method>(method: M) =>
  <P extends Path<M>>(route: P, options: Options<paths[P][M]>) =>
    request(method.toUpperCase(), route, options) as Promise<Reply<paths[P][M]>>;

export const get = caller("get");
export const post = caller("post");
export const del = caller("delete");

/** Every row of a query, as objects. It is the console's own, so no merge checks it. */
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
    const body = { sql, params, at, limit: 100_000, cursor, watch: false };
    const page: Rows = await post("/v1/branches/{branch}/sql", { path: { branch }, body, signal });
    for (const row of page.rows) {
      all.push(Object.fromEntries(page.columns.map((name, at) => [name, row[at]])) as T);
    }
    cursor = page.next;
  } while (cursor !== null);
  return all;
}
