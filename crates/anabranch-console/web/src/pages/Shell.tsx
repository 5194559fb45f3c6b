// The frame around every page: the navigation, and the keys that work everywhere.

import type { JSX } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import { del } from "../api";
import { useConsole } from "../context";
import { setToken } from "../credential";
import { Dialog } from "../components/Dialog";
import { Icon, type IconName } from "../components/Icon";
import { Empty, Failure } from "../components/states";
import { currentRoute, go, href } from "../route";
import { Branches } from "./branches/Branches";
import { CommitPage } from "./branches/CommitPage";
import { Operations, OPERATIONS } from "./operations/Operations";
import { Review } from "./review/Review";
import { Sql } from "./sql/Sql";
import { ThreadPage } from "./threads/ThreadPage";
import { Threads } from "./threads/Threads";

type Pages = Record<string, () => JSX.Element>;

const operations = OPERATIONS.map(([page]) => [page, () => <Operations page={page} />] as const);
/** Each opens its first page. */
const SECTIONS: [title: string, icon: IconName, pages: Pages][] = [
  ["Branches", "branch", { branches: Branches, commit: CommitPage }],
  ["Threads", "thread", { threads: Threads, thread: ThreadPage }],
  ["Review", "review", { review: Review }],
  ["SQL", "sql", { sql: Sql }],
  ["Operations", "operations", Object.fromEntries(operations)],
];
const PAGES = new Map(SECTIONS.flatMap(([, , pages]) => Object.entries(pages)));
const start = (pages: Pages): string => Object.keys(pages)[0]!;
const letter = (title: string): string => title.charAt(0).toLowerCase();

const KEYS = [
  ...SECTIONS.map(([title]) => [`g ${letter(title)}`, `Go to ${title}`]),
  ["/", "Search"],
  ["↑ ↓ j k", "Move in a list"],
  ["Ctrl Enter", "Run the SQL"],
  ["Ctrl Space", "Complete a name"],
  ["?", "Show these keys"],
];

function useKeys(showHelp: () => void): void {
  useEffect(() => {
    let previous = "";
    const onKey = (event: KeyboardEvent): void => {
      const target = event.composedPath()[0] as HTMLElement;
      const isTyping = target.isContentEditable || target.closest("input, select, dialog");
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      const section = previous === "g" && SECTIONS.find(([title]) => letter(title) === event.key);
      previous = event.key;
      if (section) go(start(section[2]), { branch: currentRoute().params.branch });
      else if (event.key === "/") document.querySelector<HTMLElement>("[type=search]")?.focus();
      else if (event.key === "?") showHelp();
      else return;
      event.preventDefault();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}

function Content({ page }: { page: string }): JSX.Element {
  const [error, retry] = useErrorBoundary() as [Error | undefined, () => void];
  const Page = PAGES.get(page);
  if (error) return <Failure error={error} retry={retry} />;
  return Page ? (
    <Page />
  ) : (
    <Empty icon="search" title="There is no such page">
      Check the link, or start from <a href={href("branches")}>the branches</a>.
    </Empty>
  );
}

export function Shell(props: { page: string }): JSX.Element {
  const { database, role, params } = useConsole();
  const [showsHelp, setShowsHelp] = useState(false);
  const [page, main] = [props.page || "branches", useRef<HTMLElement>(null)];
  useKeys(() => setShowsHelp(true));
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus();
  }, [page]);
  const forget = (): void => setToken(null);
  return (
    <div class="shell">
      <header>
        <a class="brand" href={href("branches")}>
          <img src="icon.svg" alt="Anabranch" width="26" height="26" /> {database}
        </a>
        <nav class="tabs" aria-label="Sections">
          {SECTIONS.map(([title, icon, pages]) => (
            <a
              href={href(start(pages), { branch: params.branch })}
              aria-current={Object.hasOwn(pages, page) ? "page" : undefined}
            >
              <Icon name={icon} /> {title}
            </a>
          ))}
        </nav>
        <span class="badge" title="Your role">
          {role}
        </span>
        <button class="quiet" onClick={() => setShowsHelp(true)}>
          Keys
        </button>
        <button class="quiet" onClick={() => void del("/v1/me", {}).then(forget, forget)}>
          Log out
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        <Content key={page} page={page} />
      </main>
      {showsHelp && (
        <Dialog title="Keys" close={() => setShowsHelp(false)}>
          <dl class="facts">
            {KEYS.map(([keys, meaning]) => (
              <>
                <dt>
                  {keys?.split(" ").map((key) => (
                    <kbd>{key}</kbd>
                  ))}
                </dt>
                <dd>{meaning}</dd>
              </>
            ))}
          </dl>
        </Dialog>
      )}
    </div>
  );
}
