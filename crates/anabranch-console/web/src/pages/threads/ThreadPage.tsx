import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { select } from "../../api";
import { useConsole } from "../../context";
import { count } from "../../format";
import { useLoad, useTitle } from "../../hooks";
import { Icon } from "../../components/Icon";
import { Lanes, layOut } from "../../components/lanes";
import { LongList } from "../../components/LongList";
import { Await, Empty } from "../../components/states";
import { BranchLink, Time } from "../../components/values";
import { amend, href } from "../../route";
import { loadSteps, movesData, type Step } from "./steps";
import { StepView } from "./StepView";
import { Status, type Thread } from "./Threads";

const ROW_HEIGHT = 44;

function Tree({ steps, selected }: { steps: Step[]; selected: number }): JSX.Element {
  const layout = useMemo(() => {
    const nodes = steps.map(({ id, parent }) => ({ id, parents: parent ? [parent.id] : [] }));
    return layOut(nodes, steps.find((it) => !it.namespace)?.id);
  }, [steps]);
  return (
    <LongList
      label="Checkpoints"
      items={steps}
      rowHeight={ROW_HEIGHT}
      selected={selected}
      select={(it) => amend({ at: it.id })}
      follows
    >
      {(step, index) => (
        <>
          <Lanes {...{ layout, index }} height={ROW_HEIGHT} isHollow={!movesData(step)} />
          <div class="two-lines">
            <b>{step.title}</b>
            <small>
              {step.subgraph && `in ${step.subgraph} · `}
              {step.number !== null && `step ${step.number} · `}
              <Time at={step.time} />
            </small>
          </div>
          {step.troubles[0] && (
            <span class={step.troubles[0].status} title={step.troubles[0].status}>
              <Icon name="alert" />
            </span>
          )}
          {movesData(step) && <span class="badge data">data</span>}
        </>
      )}
    </LongList>
  );
}

export function ThreadPage(): JSX.Element {
  const { branch, params } = useConsole();
  const { id = "", at, against, commit } = params;
  useTitle(id);
  const loaded = useLoad(
    (signal) =>
      Promise.all([
        select<Thread>(branch, "select * from agent.threads where thread_id = ?", [id], signal),
        loadSteps(branch, id, signal),
      ]),
    [branch, id],
  );
  const all = <a href={href("threads", { branch })}>Threads</a>;
  return (
    <Await loaded={loaded}>
      {([[thread], steps]) => {
        if (!thread) {
          return (
            <Empty icon="thread" title={`There is no thread ${id} on ${branch}`}>
              It may be on another branch, or have been deleted. Look for it under {all}.
            </Empty>
          );
        }
        const writer = steps.findLast((it) => it.commit === commit);
        const wanted = at ?? (writer ?? steps.find((it) => !it.namespace))?.id;
        const selected = steps.findIndex((it) => it.id === wanted);
        const [step, base] = [steps[selected], steps.find((it) => it.id === against)];
        return (
          <div class="column">
            <header class="page-head inline">
              <h1>
                {all} <span class="muted">/</span> {id}
              </h1>
              <Status thread={thread} />
              <span class="muted">
                on <BranchLink name={branch} />
              </span>
            </header>
            <div class="split narrow">
              <aside class="box column">
                <header>
                  <b>{count(steps.length, "checkpoint")}</b>
                  <button class="quiet" onClick={loaded.reload}>
                    Refresh
                  </button>
                </header>
                <Tree steps={steps} selected={selected} />
              </aside>
              {step ? (
                <StepView {...{ branch, step, base }} thread={id} />
              ) : (
                <Empty icon="clock" title="That checkpoint is not here">
                  It was pruned, or your role cannot read the past. Pick one from the list.
                </Empty>
              )}
            </div>
          </div>
        );
      }}
    </Await>
  );
}
