import type { JSX } from "preact";
import { useConsole } from "../../context";
import { useLoad, useTitle } from "../../hooks";
import { ForkButton, ResetButton } from "../../components/actions";
import { DataDiff } from "../../components/DataDiff";
import { Icon } from "../../components/Icon";
import { Await, Empty } from "../../components/states";
import { BranchLink, CommitLink, Time } from "../../components/values";
import { href } from "../../route";
import { type Commit, describe, findCommit } from "./commits";

function Found({ commit, branch }: { commit: Commit; branch: string }): JSX.Element {
  const { id, parents, thread_id: thread } = commit;
  const unchanged = (
    <Empty icon="commit" title="This commit changed no table">
      You can still query the data as it was here, or fork from it.
    </Empty>
  );
  return (
    <div class="page stack">
      <header class="page-head">
        <div>
          <h1>{describe(commit)}</h1>
          <p class="muted">
            <b>{commit.actor}</b> committed <span class="mono">{id}</span> <Time at={commit.time} />
            {thread !== null && " in thread "}
            {thread !== null && (
              <a href={href("thread", { branch, id: thread, commit: id })}>{thread}</a>
            )}
            {" · seen from "}
            <BranchLink name={branch} />
            {parents.map((parent, index) => (
              <>
                {index === 0 ? " · after " : " · merging "}
                <CommitLink id={parent} branch={branch} />
              </>
            ))}
          </p>
        </div>
        <a class="button" href={href("sql", { branch, at: id })}>
          <Icon name="sql" /> Query here
        </a>
        <ForkButton label="Fork from here" branch={branch} at={id}>
          It starts with the tables as they were at this commit, and the threads of {branch} as they
          are now.
        </ForkButton>
        <ResetButton branch={branch} point={id} />
      </header>
      {parents.length === 0 ? (
        unchanged
      ) : (
        <DataDiff branch={branch} ends={{ against: parents[0], at: id }}>
          {unchanged}
        </DataDiff>
      )}
    </div>
  );
}

export function CommitPage(): JSX.Element {
  const { branch, params } = useConsole();
  const { id = "" } = params;
  useTitle(`Commit ${id}`);
  const loaded = useLoad((signal) => findCommit(branch, id, signal), [branch, id]);
  return (
    <Await loaded={loaded}>
      {(commit) =>
        commit ? (
          <Found commit={commit} branch={branch} />
        ) : (
          <Empty icon="commit" title="There is no such commit">
            Check the link, or pick one from <a href={href("branches")}>the graph</a>.
          </Empty>
        )
      }
    </Await>
  );
}
