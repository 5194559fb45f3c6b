import type { EditorView } from "@codemirror/view";
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { post } from "../../api";
import { useConsole } from "../../context";
import { useAction, useLoad, useTitle } from "../../hooks";
import { BranchPicker } from "../../components/fields";
import { Icon } from "../../components/Icon";
import { Empty, Failure, Spinner } from "../../components/states";
import { amend } from "../../route";
import { Editor, isScript, textToRun } from "./Editor";
import { type Outcome, Result, ROWS_PER_PAGE } from "./Result";
import { loadTables } from "./schema";
import { SchemaBrowser } from "./SchemaBrowser";
import { TimePicker } from "./TimePicker";

async function execute(
  branch: string,
  at: string | undefined,
  sql: string,
  signal: AbortSignal,
): Promise<Outcome> {
  const [started, common] = [performance.now(), { at, limit: ROWS_PER_PAGE }];
  const request = { path: { branch }, signal };
  const results = isScript(sql)
    ? (await post("/v1/branches/{branch}/batch", { ...request, body: { ...common, script: sql } }))
        .results
    : [await post("/v1/branches/{branch}/sql", { ...request, body: { ...common, sql } })];
  return { branch, sql, results, started, milliseconds: performance.now() - started };
}

export function Sql(): JSX.Element {
  const { branch, params } = useConsole();
  const { at, q = "" } = params;
  useTitle(`SQL on ${branch}`);
  const [view, stopper] = [useRef<EditorView>(null), useRef<AbortController>(null)];
  const [outcome, setOutcome] = useState<Outcome>();
  const tables = useLoad((signal) => loadTables(branch, at, signal), [branch, at]);
  const action = useAction();
  useEffect(() => setOutcome(undefined), [branch, at]);

  // A link only fills the editor. Nothing runs until a person asks.
  const run = (sql: string, shown: string): void => {
    if (!sql) return;
    action.run(async () => {
      amend({ q: shown });
      setOutcome(undefined);
      stopper.current = new AbortController();
      const done = await execute(branch, at, sql, stopper.current.signal);
      setOutcome(done);
      if (done.results.some((it) => it.columns.length === 0)) tables.reload();
    });
  };
  const keepDraft = (): void => {
    const draft = view.current?.state.doc.toString() ?? q;
    if (draft !== q && location.hash.startsWith("#/sql")) amend({ q: draft });
  };
  const runEditor = (): void => run(textToRun(view.current!), view.current!.state.doc.toString());
  return (
    <div class="split narrow">
      <SchemaBrowser tables={tables} show={(sql) => run(sql, sql)} />
      <div class="column">
        <div class="box" onFocusOut={keepDraft}>
          <header class="toolbar">
            <BranchPicker />
            <TimePicker />
            <span class="grow" />
            {action.isBusy && <button onClick={() => stopper.current?.abort()}>Stop</button>}
            <button
              class="primary"
              title="Ctrl+Enter"
              aria-disabled={action.isBusy}
              onClick={runEditor}
            >
              <Icon name="play" /> Run
            </button>
          </header>
          <Editor view={view} text={q} tables={tables.latest} run={runEditor} />
        </div>
        <Failure error={action.error} />
        {action.isBusy && <Spinner>Running…</Spinner>}
        {outcome && <Result key={outcome.started} outcome={outcome} />}
        {!outcome && !action.isBusy && !action.error && (
          <Empty icon="sql" title="Write a query, and press Ctrl+Enter">
            The dialect is SQLite's. Several statements run as one transaction. To try a change
            safely, fork the branch first.
          </Empty>
        )}
      </div>
    </div>
  );
}
