import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Message } from "../../api-types";
import { count } from "../../format";
import { isObject, type Json, parse, toText } from "../../json";
import { Empty } from "../../components/states";
import { LongText } from "../../components/values";

const AT_FIRST = 40;
const ROLES = ["user", "assistant", "tool", "system"];

const identity = (it: Message): string => JSON.stringify([it.role, it.content, it.tool_calls]);

/** Content that is made of blocks comes as JSON. Its text blocks are shown as their text. */
function readable(content: string): string {
  try {
    const blocks = content.startsWith("[{") ? parse(content) : null;
    if (!Array.isArray(blocks) || !blocks.every((it) => isObject(it) && it.type)) return content;
    const shown = (it: Json): Json => (isObject(it) && it.type === "text" && it.text) || it;
    return blocks.map((it) => toText(shown(it))).join("\n\n");
  } catch {
    return content;
  }
}

function ToolCall({ call }: { call: Json }): JSX.Element {
  const named = isObject(call) && isObject(call.function) ? call.function : call;
  const { name = "", args, arguments: given } = isObject(named) ? named : {};
  return (
    <pre>
      <b>{toText(name)}</b> <LongText text={toText(args ?? given ?? call)} />
    </pre>
  );
}

export function Conversation(props: { before: Message[]; after: Message[] }): JSX.Element {
  const { before, after } = props;
  const [limit, setLimit] = useState(AT_FIRST);
  const pane = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => pane.current?.scrollTo(0, pane.current.scrollHeight), [after]);
  const marked = useMemo(() => {
    const known = new Map<string, number>();
    before.map(identity).forEach((it) => known.set(it, (known.get(it) ?? 0) + 1));
    return after.map((message) => {
      const left = known.get(identity(message)) ?? 0;
      known.set(identity(message), left - 1);
      return { ...message, isNew: left <= 0 };
    });
  }, [before, after]);
  if (after.length === 0) {
    return (
      <Empty icon="thread" title="No messages">
        This checkpoint's state holds no chat messages. See what it does hold under State.
      </Empty>
    );
  }
  return (
    <div ref={pane} class="pane stack" tabIndex={0}>
      {after.length > limit && (
        <button onClick={() => setLimit(limit * 4)}>
          Show more of {count(after.length - limit, "earlier message")}
        </button>
      )}
      {marked.slice(-limit).map(({ role, content, tool_calls, isNew }, at, shown) => (
        <article
          key={shown.length - at}
          class={`message ${ROLES.includes(role) ? role : ""} ${isNew ? "new" : ""}`}
        >
          <header>
            {role} {isNew && <span class="badge create">new</span>}
          </header>
          {content && (
            <p>
              <LongText text={readable(content)} limit={1200} />
            </p>
          )}
          {tool_calls && (parse(tool_calls) as Json[]).map((call) => <ToolCall call={call} />)}
        </article>
      ))}
    </div>
  );
}
