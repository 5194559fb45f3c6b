import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { get } from "../../api";
import type { MergeResult } from "../../api-types";
import { useConsole } from "../../context";
import { count } from "../../format";
import { useLoad, useTitle } from "../../hooks";
import { DiscardButton } from "../../components/actions";
import { DataDiff } from "../../components/DataDiff";
import { Icon } from "../../components/Icon";
import { Await, Empty } from "../../components/states";
import { BranchLink, CommitLink, Time } from "../../components/values";
import { href } from "../../route";
import { Forks } from "./Forks";
import { MergeBox, type Reviewed } from "./MergeBox";

function Merged({ fork, result }: { fork: Reviewed; result: MergeResult }): JSX.Element {
  const rows = result.counts.reduce((sum, it) => sum + it.inserted + it.updated + it.deleted, 0);
  return (
    <div class="box verdict merged" role="status">
      <Icon name="merge" />
      <div>
        <h2>Merged into {fork.parent}</h2>
        <p class="muted">
          {count(rows, "row")} changed
          {result.threads > 0 && `, and ${count(result.threads, "thread")}`}
          {result.commit && " in commit "}
          {result.commit && <CommitLink id={result.commit} branch={fork.parent} />}. The fork stays
          until you discard it.
        </p>
      </div>
    </div>
  );
}

function Fork({ fork, reload }: { fork: Reviewed; reload: () => void }): JSX.Element {
  const { name, parent, revision } = fork;
  const [result, setResult] = useState<MergeResult>();
  return (
    <div class="page stack">
      <header class="page-head">
        <div>
          <h1>{name}</h1>
          <p class="muted">
            Its changes to <BranchLink name={parent} /> · forked <Time at={fork.created_at} />
            {fork.expires_at && " · expires "}
            <Time at={fork.expires_at} /> · <a href={href("branches", { branch: name })}>commits</a>
          </p>
        </div>
        <a class="button" href={href("sql", { branch: name })}>
          <Icon name="sql" /> Edit with SQL
        </a>
        <DiscardButton branch={name} parent={parent} />
      </header>
      {result ? (
        <Merged fork={fork} result={result} />
      ) : (
        <>
          {revision === null ? (
            <div class="notice warning" role="status">
              <Icon name="alert" />
              <p>
                Your role cannot read all that this fork has changed, so you see a part of it, and
                cannot merge it here. Ask someone who can read all of it.
              </p>
            </div>
          ) : (
            <MergeBox fork={fork} reload={reload} onMerged={setResult} />
          )}
          <DataDiff branch={name} ends={{ revision }}>
            {revision === null ? (
              <></>
            ) : (
              <Empty icon="review" title="Nothing differs">
                This fork has no changes that {parent} lacks. Edit it with SQL, or discard it.
              </Empty>
            )}
          </DataDiff>
        </>
      )}
    </div>
  );
}

export function Review(): JSX.Element {
  const { branch } = useConsole();
  useTitle(`Review ${branch}`);
  const loaded = useLoad(
    async (signal): Promise<Reviewed | null> => {
      const { parent, ...rest } = await get("/v1/branches/{branch}", { path: { branch }, signal });
      if (parent === null) return null;
      // All that is shown, and the merge, are tied to this revision.
      const diff = await get("/v1/branches/{branch}/diff", {
        path: { branch },
        query: { counts: false },
        signal,
      });
      return { ...rest, parent, revision: diff.revision, altersSchema: diff.schema.length > 0 };
    },
    [branch],
  );
  return (
    <Await loaded={loaded}>
      {(fork) => (fork ? <Fork fork={fork} reload={loaded.reload} /> : <Forks />)}
    </Await>
  );
}
