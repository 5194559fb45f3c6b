import type { JSX } from "preact";
import { useId, useLayoutEffect, useState } from "preact/hooks";
import { select } from "../api";
import { useConsole } from "../context";
import { useLoad, useSettled } from "../hooks";
import { amend } from "../route";
import { Icon } from "./Icon";

const SUGGEST = `select name from system.branches where instr(lower(name), lower(?))
  order by name != 'main', created_at desc limit 30`;

/** Its text is the link's `q`. The key `/` goes to it. */
export function SearchField({ label }: { label: string }): JSX.Element {
  const { q = "" } = useConsole().params;
  const [text, setText] = useState(q);
  const settled = useSettled(text);
  useLayoutEffect(() => setText((now) => (settled === q ? now : q)), [q]);
  useLayoutEffect(() => void (settled === q || amend({ q: settled })), [settled]);
  return (
    <label class="with-icon search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
    </label>
  );
}

/** There may be thousands, so it suggests those that match what is typed. */
export function BranchPicker(): JSX.Element {
  const [{ branch, home }, listId] = [useConsole(), useId()];
  const [typed, setTyped] = useState<string>();
  const wanted = useSettled(typed);
  const { latest: found = [] } = useLoad(
    async (signal) =>
      wanted === undefined ? [] : select<{ name: string }>(home, SUGGEST, [wanted], signal),
    [wanted],
  );
  return (
    <label class="with-icon picker">
      <Icon name="branch" />
      <input
        aria-label="Branch"
        list={listId}
        autoComplete="off"
        placeholder={branch}
        value={typed ?? branch}
        onFocus={() => setTyped("")}
        onBlur={() => setTyped(undefined)}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onChange={({ currentTarget: { value } }) => value && amend({ branch: value, at: null })}
      />
      <datalist id={listId}>
        {found.map(({ name }) => (
          <option value={name} />
        ))}
      </datalist>
    </label>
  );
}
