// What stands in for content: while it loads, if there is none, and if it has failed.

import type { ComponentChildren, JSX } from "preact";
import { ApiError } from "../api";
import { sentence } from "../format";
import type { Loaded } from "../hooks";
import { href } from "../route";
import { Icon, type IconName } from "./Icon";

const ADVICE: Partial<Record<string, string>> = {
  unreachable: "Check that it is running, then try again.",
  permission_denied: "Ask an admin for that right, or log in with another token.",
};

export function Spinner({ children = "Loading…" }: { children?: string }): JSX.Element {
  return (
    <p class="loading" role="status">
      <span class="spinner" /> {children}
    </p>
  );
}

export function Empty(props: {
  icon: IconName;
  title: string;
  children: ComponentChildren;
}): JSX.Element {
  return (
    <div class="empty">
      <Icon name={props.icon} />
      <h3>{props.title}</h3>
      <p>{props.children}</p>
    </div>
  );
}

export function Failure(props: { error?: Error; retry?: () => void }): JSX.Element | null {
  const { error, retry } = props;
  if (!error) return null;
  const kind = error instanceof ApiError ? error.kind : "";
  // The server puts commands in backticks.
  const parts = sentence(error.message).split(/`(anabranch [^`]*)`/);
  return (
    <div class="notice danger" role="alert">
      <Icon name="alert" />
      <p>
        {parts.map((it, at) => (at % 2 === 1 ? <code>{it}</code> : it))} {ADVICE[kind]}
      </p>
      {retry && kind === "not_found" && <a href={href("branches")}>See the branches</a>}
      {retry && <button onClick={retry}>Try again</button>}
    </div>
  );
}

export function Await<T>(props: {
  loaded: Loaded<T>;
  /** Whether the last value stays until the next has come. */
  keep?: boolean;
  children: (value: T) => ComponentChildren;
}): JSX.Element {
  const { value, latest, error, reload } = props.loaded;
  const shown = props.keep ? latest : value;
  if (error) return <Failure error={error} retry={reload} />;
  return shown === undefined ? <Spinner /> : <>{props.children(shown)}</>;
}
