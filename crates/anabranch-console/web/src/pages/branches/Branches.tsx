import type { JSX } from "preact";
import { select } from "../../api";
import { useConsole } from "../../context";
import { bytes, count } from "../../format";
import { useLoad, useTitle } from "../../hooks";
import { DiscardButton, ForkButton } from "../../components/actions";
import { Icon } from "../../components/Icon";
import { Await, Empty } from "../../components/states";
import { BranchLink, Time } from "../../components/values";
import { href } from "../../route";
import { BranchTree, type Listed, useSizes } from "./BranchTree";
import { CommitGraph } from "./CommitGraph";

const LIST = "select name, parent, head, created_at, expires_at, protection from system.branches";

function Header({ branch }: { branch: Listed }): JSX.Element {
  const { name, parent, created_at, expires_at, protection } = branch;
  const size = useSizes([branch]).get(name);
  return (
    <header class="page-head">
      <div>
        <h1>
          {name} {protection && <span class="badge">{protection}</span>}
        </h1>
        <p class="muted">
          {parent === null ? "Created" : "Forked from "}
          {parent !== null && <BranchLink name={parent} />} <Time at={created_at} />
          {size !== undefined && ` · ${bytes(size)} of its own`}
          {expires_at && " · expires "}
          <Time at={expires_at} />
        </p>
      </div>
      <a class="button" href={href("sql", { branch: name })}>
        <Icon name="sql" /> Query
      </a>
      <ForkButton label="Fork" branch={name}>
        It starts with the tables and the threads of {name} as they are now.
      </ForkButton>
      {name !== "main" && !protection && <DiscardButton branch={name} parent={parent} />}
      {parent !== null && (
        <a class="button primary" href={href("review", { branch: name })}>
          <Icon name="review" /> Review changes
        </a>
      )}
    </header>
  );
}

function Detail({ all }: { all: Listed[] }): JSX.Element {
  const { params, home } = useConsole();
  const chosen = all.find((it) => it.name === params.branch);
  if (params.branch !== undefined && !chosen) {
    return (
      <Empty icon="branch" title={`There is no branch ${params.branch}`}>
        It was discarded, has expired, or is hidden from your role. Pick one from the list.
      </Empty>
    );
  }
  return (
    <>
      {chosen ? (
        <Header branch={chosen} />
      ) : (
        <header class="page-head">
          <div>
            <h1>All branches</h1>
            <p class="muted">The newest commits of {count(all.length, "branch", "branches")}</p>
          </div>
          <ForkButton label={`Fork ${home}`} branch={home}>
            It starts with the tables and the threads of {home} as they are now.
          </ForkButton>
        </header>
      )}
      <CommitGraph key={chosen?.name} all={all} branch={chosen} />
    </>
  );
}

export function Branches(): JSX.Element {
  const { home, params } = useConsole();
  useTitle(params.branch ?? "Branches");
  const loaded = useLoad((signal) => select<Listed>(home, LIST, [], signal), [params.branch]);
  const isNew = !loaded.value && !loaded.latest?.some((it) => it.name === params.branch);
  return (
    <Await loaded={loaded} keep={!isNew || params.branch === undefined}>
      {(all) => (
        <div class="split">
          <BranchTree all={all} />
          <section class="column">
            <Detail all={all} />
          </section>
        </div>
      )}
    </Await>
  );
}
