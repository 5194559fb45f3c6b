import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { post, select } from "../../api";
import type { Branch, ConflictPolicy, Merge, MergeResult } from "../../api-types";
import { count, grouped } from "../../format";
import { useAction, useLoad } from "../../hooks";
import { Icon } from "../../components/Icon";
import { Failure, Spinner } from "../../components/states";
import { ConflictCard, type Resolution } from "./ConflictCard";
import { StaleCard } from "./StaleCard";

const CONFLICTS_SHOWN = 100;

export interface Reviewed extends Branch {
  parent: string;
  /** Null if some of its changes are hidden from this role. */
  revision: string | null;
  altersSchema: boolean;
}

interface Props {
  fork: Reviewed;
  reload: () => void;
  onMerged: (result: MergeResult) => void;
}

function Verdict(props: {
  fork: Reviewed;
  trial: MergeResult;
  open: number;
  agent: boolean;
}): JSX.Element {
  const { fork, trial, open, agent } = props;
  const changes = agent ? "changes below" : "changes to the tables below";
  const total = trial.conflict_count;
  const cause = trial.conflicts.some((it) => it.kind === "stale")
    ? `${fork.parent} has changed what the fork read, so its work should be done again.`
    : "Both sides have changed the same thing.";
  const [title, detail] =
    total === 0
      ? [`No conflicts with ${fork.parent}`, `The merge applies the ${changes}, and no others.`]
      : open === 0
        ? [
            `${count(total, "conflict")} resolved`,
            `The merge applies your choices, and the other ${changes}.`,
          ]
        : [
            `${count(total, "conflict")} with ${fork.parent}`,
            `${cause} ${grouped(open)} left to resolve.`,
          ];
  return (
    <div class={`verdict ${open === 0 ? "clean" : "blocked"}`} role="status">
      <Icon name={open === 0 ? "check" : "alert"} />
      <div>
        <h2>{title}</h2>
        <p class="muted">{detail}</p>
      </div>
    </div>
  );
}

/** A cell that both sides have changed may end up with neither's value. */
function Rules({ fork, tables }: { fork: Reviewed; tables: string[] }): JSX.Element | null {
  const sql = "select distinct table_name, column_name, rule from system.merge_rules";
  const loaded = useLoad(
    (signal) =>
      Promise.all(
        [fork.name, fork.parent].map((on) =>
          select<{ table_name: string; column_name: string; rule: string }>(on, sql, [], signal),
        ),
      ),
    [fork.name],
  );
  const rules = (loaded.value ?? []).flat().filter((it) => tables.includes(it.table_name));
  const named = new Set(rules.map((it) => `${it.table_name}.${it.column_name} by ${it.rule}`));
  return named.size === 0 ? null : (
    <p class="muted padded">
      Where {fork.parent} has changed the same cell, a merge rule combines the two values:{" "}
      <code>{[...named].join(", ")}</code>
    </p>
  );
}

export function MergeBox({ fork, reload, onMerged }: Props): JSX.Element {
  const send = (body: Merge, signal?: AbortSignal): Promise<MergeResult> =>
    post("/v1/branches/{branch}/merge", { path: { branch: fork.name }, body, signal });
  const [agent, setAgent] = useState(false);
  const [choices, setChoices] = useState(new Map<string, Resolution | undefined>());
  const [others, setOthers] = useState<ConflictPolicy>("fail");
  const [ignoresStale, setIgnoresStale] = useState(false);
  const [message, setMessage] = useState("");
  const common = {
    revision: fork.revision,
    into: fork.parent,
    agent,
    max_conflicts: CONFLICTS_SHOWN,
  };
  const trial = useLoad((signal) => send({ ...common, dry_run: true }, signal), [common]);
  const merging = useAction();

  const error = trial.error ?? merging.error;
  const failure = error && (
    <div class="stack padded">
      <Failure error={error} />
      <p>
        <button onClick={reload}>Reload the review</button>
      </p>
    </div>
  );
  if (!trial.latest)
    return <div class="box">{failure ?? <Spinner>Checking for conflicts…</Spinner>}</div>;

  const { conflicts, conflict_count: total, counts } = trial.latest;
  const decided = conflicts.flatMap(({ id }) =>
    id && choices.get(id) ? [[id, choices.get(id)] as const] : [],
  );
  const stuck = conflicts.filter((it) => it.id === null).length;
  const stale = conflicts.filter((it) => it.kind === "stale").length;
  const accepted = ignoresStale ? stale : 0;
  const open = (others === "fail" ? total - decided.length : stuck) - accepted;
  const isEmpty = total === 0 && counts.length === 0 && !fork.altersSchema && !agent;
  const isReady = open === 0 && !isEmpty && trial.value !== undefined && !merging.isBusy;
  const merge = (event: Event): void => {
    event.preventDefault();
    // By id where that can be, so that a conflict which has arisen since is not decided unseen.
    const rest = others === "fail" ? [] : conflicts.flatMap(({ id }) => (id ? [[id, others]] : []));
    const resolutions = Object.fromEntries([...rest, ...decided]) as Record<string, Resolution>;
    const policy = total > conflicts.length ? others : "fail";
    const body: Merge = {
      ...common,
      resolutions,
      on_conflict: policy,
      // Or choosing a side would ignore them too.
      stale: accepted > 0 ? "ignore" : "fail",
      message: message || undefined,
    };
    if (isReady) merging.run(() => send(body).then(onMerged));
  };
  return (
    <section class="box merge" aria-label="Merge">
      {!error && <Verdict fork={fork} trial={trial.latest} open={open} agent={agent} />}
      <Rules fork={fork} tables={counts.map((it) => it.table)} />
      {conflicts.map((conflict, at) =>
        conflict.kind === "stale" ? (
          <StaleCard key={at} {...{ conflict, fork }} />
        ) : (
          <ConflictCard
            key={`${conflict.id} ${at}`}
            {...{ conflict, fork }}
            choice={choices.get(conflict.id ?? "")}
            choose={(choice) => setChoices(new Map(choices).set(conflict.id!, choice))}
          />
        ),
      )}
      {stale > 0 && (
        <label class="choice padded">
          <input
            type="checkbox"
            checked={ignoresStale}
            onChange={() => setIgnoresStale(!ignoresStale)}
          />
          Ignore stale reads: the fork's changes do not depend on them
        </label>
      )}
      {total - stuck > 1 && (
        <label class="choice padded">
          {total > conflicts.length && `The first ${conflicts.length} are shown. `}
          For every conflict without a choice:
          <select
            value={others}
            onChange={(event) => setOthers(event.currentTarget.value as ConflictPolicy)}
          >
            <option value="fail">do not merge</option>
            <option value="source">take {fork.name}</option>
            <option value="target">keep {fork.parent}</option>
          </select>
        </label>
      )}
      {failure}
      <form class="toolbar" onSubmit={merge}>
        <input
          class="grow"
          aria-label="Commit message"
          placeholder={`merge ${fork.name}`}
          value={message}
          onInput={(event) => setMessage(event.currentTarget.value)}
        />
        <label class="choice">
          <input type="checkbox" checked={agent} onChange={() => setAgent(!agent)} />
          Also its threads and memory
          {agent && trial.value && ` (${count(trial.value.threads, "thread")})`}
        </label>
        <button class="primary" aria-disabled={!isReady}>
          <Icon name="merge" /> {merging.isBusy ? "Merging…" : `Merge into ${fork.parent}`}
        </button>
      </form>
    </section>
  );
}
