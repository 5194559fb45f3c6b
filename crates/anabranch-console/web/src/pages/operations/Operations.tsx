import type { JSX } from "preact";
import { useConsole } from "../../context";
import { useTitle } from "../../hooks";
import { href } from "../../route";
import { Audit } from "./Audit";
import { Lineage } from "./Lineage";
import { Roles } from "./Roles";
import { Storage } from "./Storage";
import { Syncs } from "./Syncs";

export const OPERATIONS: [page: string, title: string, content: () => JSX.Element][] = [
  ["audit", "Audit trail", Audit],
  ["lineage", "Lineage", Lineage],
  ["roles", "Roles", Roles],
  ["syncs", "Sync jobs", Syncs],
  ["storage", "Storage", Storage],
];

export function Operations({ page }: { page: string }): JSX.Element {
  const { branch } = useConsole().params;
  const [, title, Content] = OPERATIONS.find(([it]) => it === page)!;
  useTitle(title);
  return (
    <div class="page with-menu">
      <nav aria-label="Operations">
        {OPERATIONS.map(([it, name]) => (
          <a href={href(it, { branch })} aria-current={it === page ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
      <div class="stack">
        <h1>{title}</h1>
        <Content />
      </div>
    </div>
  );
}
