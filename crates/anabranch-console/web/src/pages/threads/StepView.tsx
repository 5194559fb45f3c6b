// One checkpoint beside its parent, or beside the `base` that it is compared with.

import type { JSX } from "preact";
import { get } from "../../api";
import type { Inspection } from "../../api-types";
import { useLoad, useSettled } from "../../hooks";
import { ForkButton } from "../../components/actions";
import { Icon } from "../../components/Icon";
import { Await } from "../../components/states";
import { LongText } from "../../components/values";
import { amend, href } from "../../route";
import { Conversation } from "./Conversation";
import { StateDiff } from "./StateDiff";
import { StepData } from "./StepData";
import { isUnmerged, nameOf, type Step } from "./steps";

type Contents = Pick<Inspection, "state" | "messages">;

const NOTHING: Contents = { state: {}, messages: [] };

export interface StepProps {
  branch: string;
  thread: string;
  step: Step;
  base?: Step;
}

function Panes(props: StepProps): JSX.Element {
  const { branch, thread, step } = props;
  const before = props.base ?? (step.isOrphan ? step : step.parent);
  const loaded = useLoad(
    (signal) => {
      const inspect = async (it?: Step): Promise<Contents> =>
        it
          ? get("/v1/branches/{branch}/threads/{thread}/inspect", {
              path: { branch, thread },
              query: { at: it.id, namespace: it.namespace },
              signal,
            })
          : NOTHING;
      return Promise.all([inspect(before), inspect(step)]);
    },
    [branch, thread, step.id, before?.id],
  );
  return (
    <div class="panes">
      <section class="box column" aria-label="Conversation">
        <header>
          <Icon name="thread" /> <b>Conversation</b>
        </header>
        <Await loaded={loaded}>
          {([old, now]) => <Conversation before={old.messages} after={now.messages} />}
        </Await>
      </section>
      <section class="box column" aria-label="State">
        <header>
          <Icon name="commit" /> <b>State</b>
        </header>
        <Await loaded={loaded}>
          {([old, now]) => <StateDiff before={old.state} after={now.state} />}
        </Await>
      </section>
      <section class="box column" aria-label="Data">
        <header>
          <Icon name="table" /> <b>Data</b>
        </header>
        <div class="pane" tabIndex={0}>
          <StepData {...props} />
        </div>
      </section>
    </div>
  );
}

export function StepView(props: StepProps): JSX.Element {
  const { branch, thread, step, base } = props;
  // A held arrow key should not load every step that it passes.
  const settled = useSettled(step, 60);
  return (
    <div class="column">
      <header class="page-head">
        <div>
          <h2>{base && base !== step ? `${nameOf(base)} → ${nameOf(step)}` : nameOf(step)}</h2>
          <p class="muted">
            {base === step ? (
              "Now pick the checkpoint to compare it with."
            ) : (
              <span class="mono">{step.id}</span>
            )}
          </p>
        </div>
        <button
          aria-pressed={!!base}
          onClick={() => amend({ at: step.id, against: base ? null : step.id })}
        >
          <Icon name="compare" /> {base ? "Stop comparing" : "Compare"}
        </button>
        {!isUnmerged(step) && (
          <a class="button" href={href("sql", { branch, at: step.commit ?? step.time })}>
            <Icon name="sql" /> Query here
          </a>
        )}
        {!step.namespace && !isUnmerged(step) && (
          <ForkButton label="Fork from here" {...{ branch, thread }} at={step.id}>
            The new branch has this thread, and the tables, as they were at this checkpoint.
          </ForkButton>
        )}
      </header>
      {step.isOrphan && !base && (
        <div class="notice warning">
          <Icon name="alert" />
          <p>
            The checkpoint before this one was pruned, or your role cannot read the past, so what
            this step changed is not shown.
          </p>
        </div>
      )}
      {step.troubles.slice(0, 3).map(({ status, detail }) => (
        <div class={`notice ${status === "failed" ? "danger" : "warning"}`}>
          <Icon name="alert" />
          <p>
            The next task {status === "failed" ? "failed" : "was interrupted"}:{" "}
            <code>
              <LongText text={detail} />
            </code>
          </p>
        </div>
      ))}
      <Panes {...props} step={settled} base={base === settled ? undefined : base} />
    </div>
  );
}
