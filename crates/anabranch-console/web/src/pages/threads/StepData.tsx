import type { JSX } from "preact";
import { select } from "../../api";
import { useLoad } from "../../hooks";
import { DataDiff } from "../../components/DataDiff";
import { Await, Empty } from "../../components/states";
import { describe, findCommit } from "../branches/commits";
import { isUnmerged } from "./steps";
import type { StepProps } from "./StepView";

const UNCHANGED = (
  <Empty icon="table" title="No data changed">
    Pick another step, or compare two.
  </Empty>
);
const UNKNOWN = (
  <Empty icon="clock" title="Not known">
    It takes the checkpoint before this one.
  </Empty>
);
const BY_TIME =
  "This checkpoint names no commit, so these are all of the branch's changes between the two times.";
const BY_OTHERS = "These changes came from outside this thread.";
const BY_ANYONE = "All changes between the two checkpoints, whoever made them.";
const WITH_PARALLEL = "With the changes of the parallel tasks before it.";
/** A workspace's task writes `anabranch:1:COMMIT:…` to its channel. */
const TASK_COMMITS = `select distinct substr(value ->> '$', 13, 16) as at from agent.writes
  where thread_id = ? and checkpoint_id = ? and value like '"anabranch:1:%'`;

interface Span {
  against: string;
  at: string;
  remark?: string;
}

async function parallelSpans(props: StepProps, signal: AbortSignal): Promise<Span[]> {
  const { branch, thread, step, base } = props;
  const against = base ? (base.commit ?? base.earlierCommit ?? base.time) : step.earlierCommit!;
  const from = [thread, step.parent!.id];
  const tasks = await select<{ at: string }>(branch, TASK_COMMITS, from, signal);
  const writers = tasks.filter(({ at }) => at !== against);
  return writers.map(({ at }, index) => {
    return { against, at, remark: `Parallel task ${index + 1} of ${writers.length}` };
  });
}

async function spansOf(props: StepProps, signal: AbortSignal): Promise<Span[]> {
  const { branch, step, base } = props;
  if (isUnmerged(step)) return parallelSpans(props, signal);
  const before = base ?? step.parent;
  if (step.commit === null) {
    return before ? [{ against: before.time, at: step.time, remark: BY_TIME }] : [];
  }
  const at = step.commit;
  if (base) {
    return [{ against: base.commit ?? base.earlierCommit ?? base.time, at, remark: BY_ANYONE }];
  }
  if (at === step.earlierCommit) return [];
  const commit = await findCommit(branch, at, signal);
  const [first, second] = commit?.parents ?? [];
  // A `thread.step()` is one commit. Others may have written before it.
  if (first && commit?.checkpoint_id === step.id) return [{ against: first, at }];
  if (!step.earlierCommit) return [];
  if (!step.isOwnCommit) return [{ against: step.earlierCommit, at, remark: BY_OTHERS }];
  if (isUnmerged(step.parent!)) return [{ against: step.earlierCommit, at, remark: WITH_PARALLEL }];
  return first && second
    ? [{ against: first, at, remark: `What the merge “${describe(commit!)}” changed.` }]
    : [{ against: step.earlierCommit, at }];
}

export function StepData(props: StepProps): JSX.Element {
  const { branch, step, base } = props;
  const loaded = useLoad((signal) => spansOf(props, signal), [branch, step.id, base?.id]);
  if (step.isOrphan && !base) return UNKNOWN;
  return (
    <Await loaded={loaded}>
      {(spans) =>
        spans.length === 0 ? (
          UNCHANGED
        ) : (
          <div class="stack">
            {spans.map(({ remark, ...ends }) => (
              <>
                {remark && <p class="muted">{remark}</p>}
                <DataDiff branch={branch} ends={ends}>
                  {UNCHANGED}
                </DataDiff>
              </>
            ))}
          </div>
        )
      }
    </Await>
  );
}
