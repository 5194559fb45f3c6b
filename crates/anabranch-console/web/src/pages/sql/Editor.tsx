import {
  autocompletion,
  closeBrackets,
  closeCompletion,
  type CompletionContext,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { sql, SQLite } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, type Extension } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { JSX, RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { BUILT_IN, type Table } from "./schema";

const LOOK = [
  EditorView.theme({
    "&": { height: "100%", fontSize: "13px" },
    "&.cm-focused": { outline: "none" },
    ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
    ".cm-content": { caretColor: "var(--text)", padding: "8px 0" },
    ".cm-gutters": { background: "none", color: "var(--muted)", border: "none", padding: "0 4px" },
    ".cm-placeholder": { color: "var(--muted)" },
    ".cm-tooltip": { background: "var(--surface)", border: "1px solid var(--line)" },
    ".cm-tooltip-autocomplete ul li[aria-selected]": {
      background: "var(--accent-wash)",
      color: "var(--text)",
    },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.keyword, color: "var(--purple)" },
      { tag: tags.string, color: "var(--green)" },
      { tag: [tags.number, tags.null, tags.bool, tags.typeName], color: "var(--accent)" },
      { tag: tags.comment, color: "var(--muted)" },
    ]),
  ),
];

const language = new Compartment();

function knowing(tables: Table[]): Extension {
  // A dot in a key would otherwise name a schema.
  const own = tables.map(({ name, columns }) => [
    name.replaceAll(".", "\\."),
    columns.map((it) => it.name),
  ]);
  const builtIn = Object.entries(BUILT_IN).map(([schema, names]) => [
    schema,
    Object.fromEntries(names.map((name) => [name, []])),
  ]);
  const support = sql({
    dialect: SQLite,
    schema: Object.fromEntries([...builtIn, ...own]) as never,
  });
  // The library offers a column only after its table's name.
  const columnsInUse = (text: string): Table["columns"] =>
    tables.filter((it) => text.includes(it.name.toLowerCase())).flatMap((it) => it.columns);
  const autocomplete = (context: CompletionContext): unknown => {
    const word = context.matchBefore(/[\w.]+/);
    if (word ? word.text.includes(".") : !context.explicit) return null;
    const columns = columnsInUse(context.state.doc.toString().toLowerCase());
    const plain = columns.filter((it) => /^[a-z_]\w*$/i.test(it.name));
    const options = plain.map((it) => ({ label: it.name, type: "property", boost: 1 }));
    return { from: word?.from ?? context.pos, options };
  };
  return [support, SQLite.language.data.of({ autocomplete })];
}

/** The selection, or else all of it. */
export function textToRun({ state }: EditorView): string {
  const { from, to } = state.selection.main;
  return (from === to ? state.doc.toString() : state.sliceDoc(from, to)).trim();
}

/** It errs towards several, as with the body of a trigger. */
export function isScript(text: string): boolean {
  return SQLite.language.parser.parse(text).topNode.getChildren("Statement").length > 1;
}

interface Props {
  view: RefObject<EditorView | null>;
  text: string;
  tables?: Table[];
  run: () => void;
}

export function Editor({ view, text, tables, run }: Props): JSX.Element {
  const [host, onRun] = [useRef<HTMLDivElement>(null), useRef(run)];
  onRun.current = run;
  useLayoutEffect(() => {
    // In a shadow root its styles need no <style> element, which the security policy forbids.
    const root = host.current!.attachShadow({ mode: "open" });
    const runKey = {
      key: "Mod-Enter",
      run: (it: EditorView) => (closeCompletion(it), onRun.current(), true),
    };
    const extensions = [
      keymap.of([runKey, ...defaultKeymap, ...historyKeymap]),
      [history(), lineNumbers(), closeBrackets(), autocompletion({ icons: false }), LOOK],
      [placeholder("select * from …"), EditorView.lineWrapping, language.of(knowing([]))],
      EditorView.contentAttributes.of({ "aria-label": "SQL" }),
    ];
    view.current = new EditorView({ root, parent: root, extensions });
    view.current.focus();
    return () => view.current?.destroy();
  }, []);
  useLayoutEffect(() => {
    const { doc } = view.current!.state;
    const changes = { from: 0, to: doc.length, insert: text };
    if (doc.toString() !== text) view.current!.dispatch({ changes });
  }, [text]);
  useEffect(() => {
    view.current?.dispatch({ effects: language.reconfigure(knowing(tables ?? [])) });
  }, [tables]);
  return <div class="editor" ref={host} />;
}
