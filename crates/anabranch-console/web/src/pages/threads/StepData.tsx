import type { JSX } from "preact";
import { useLoad } from "../../hooks";
import { DataDiff } from "../../parts/DataDiff";
import { Await, Empty } from "../../parts/states";
import { findCommit } from "../branches/commits";
import type { StepProps } from "./StepView";

const UNCHANGED = (
  <Empty icon="table" title="No data changed">
    Steps that wrote to a table are marked <span class="badge data">data</span> in the list.
  </Empty>
);
const BY_TIME =
  "This thread has no workspace, so these are all of the branch's changes between the two times.";
const BY_OTHERS = "These changes came from outside this thread.";

interface Span {
  against: string;
  at: string;
  remark?: string;
}

async function spanOf(props: StepProps, signal: AbortSignal): Promise<Span | "unmerged" | null> {
  const { branch, thread, step, base } = props;
  if (step.commit === null && step.earlierCommit !== null) return "unmerged";
  const before = base ?? step.parent;
  if (step.commit === null) {
    return before ? { against: before.time, at: step.time, remark: BY_TIME } : null;
  }
  const at = step.commit;
  if (base) return { against: base.commit ?? base.earlierCommit ?? base.time, at };
  if (at === step.earlierCommit) return null;
  const commit = await findCommit(branch, at, signal);
  // A `thread.step()` is one commit. Others may have written before it.
  const against = commit?.checkpoint_id === step.id ? commit.parents[0] : step.earlierCommit;
  const remark = commit && commit.thread_id !== thread ? BY_OTHERS : undefined;
  return against ? { against, at, remark } : null;
}

export function StepData(props: StepProps): JSX.Element {
  const { branch, step, base } = props;
  const loaded = useLoad((signal) => spanOf(props, signal), [branch, step.id, base?.id]);
  return (
    <Await loaded={loaded}>
      {(span) => {
        if (span === null) return UNCHANGED;
        if (span === "unmerged") {
          return (
            <Empty icon="merge" title="Parallel tasks wrote here">
              Their changes are merged when the next node starts, and are shown at that step.
            </Empty>
          );
        }
        const { remark, ...ends } = span;
        return (
          <div class="stack">
            {remark && <p class="muted">{remark}</p>}
            <DataDiff branch={branch} ends={ends}>
              {UNCHANGED}
            </DataDiff>
          </div>
        );
      }}
    </Await>
  );
}
