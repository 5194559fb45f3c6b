import { useEffect, useState } from "preact/hooks";

export interface Loaded<T> {
  value?: T;
  error?: Error;
  /** The value from before the inputs changed, which keeps a list from flickering. */
  latest?: T;
  reload: () => void;
}

const asError = (thrown: unknown): Error =>
  thrown instanceof Error ? thrown : new Error(String(thrown));

/** Loads again whenever one of `inputs` changes, and stops the request that this outdates. */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
): Loaded<T> {
  const [round, setRound] = useState(0);
  const [last, setLast] = useState<{ key?: string; value?: T; error?: Error }>({});
  const key = JSON.stringify([round, inputs]);
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    load(signal).then(
      (value) => signal.aborted || setLast({ key, value }),
      (error) => signal.aborted || setLast({ key, error: asError(error) }),
    );
    return () => controller.abort();
  }, [key]);
  const { value, error } = last.key === key ? last : {};
  return { value, error, latest: last.value, reload: () => setRound((it) => it + 1) };
}

export interface Action {
  isBusy: boolean;
  error?: Error;
  run: (work: () => Promise<unknown>) => void;
}

/** Work that a person starts, one piece at a time. */
export function useAction(): Action {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const run = (work: () => Promise<unknown>): void => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    work().then(
      () => setState({ isBusy: false }),
      (error) => setState({ isBusy: false, error: asError(error) }),
    );
  };
  return { ...state, run };
}

/** `value`, once it has stopped changing for a moment. */
export function useSettled<T>(value: T, milliseconds = 150): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Anabranch`;
  }, [title]);
}
