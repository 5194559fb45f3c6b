// A thread's checkpoints without their states, each with what led to it.

import { select } from "../../api";

const OUTLINES = `select checkpoint_id, checkpoint_ns, parent_id, step, created_at, data_commit,
    metadata ->> 'source' as source,
    (select thread_id from system.commits where id = it.data_commit) as author
  from agent.checkpoints it where thread_id = ? order by checkpoint_id desc`;
const TASKS = `select distinct checkpoint_id, task_path,
    iif(channel in ('__error__', '__interrupt__'), channel, null) as trouble,
    iif(channel in ('__error__', '__interrupt__'), value, null) as detail
  from agent.writes where thread_id = ?`;
const SOURCES = new Map([
  ["input", "Input"],
  ["update", "State edited"],
  ["fork", "Rewound"],
]);

interface Outline {
  checkpoint_id: string;
  checkpoint_ns: string;
  parent_id: string | null;
  step: number | null;
  created_at: string;
  data_commit: string | null;
  source: string | null;
  author: string | null;
}

interface Task {
  checkpoint_id: string;
  task_path: string;
  trouble: "__error__" | "__interrupt__" | null;
  detail: string | null;
}

export interface Step {
  id: string;
  namespace: string;
  /** The subgraph that it is in, or empty. */
  subgraph: string;
  parent?: Step;
  /** It has a parent that was pruned, or that this role cannot read. */
  isOrphan: boolean;
  number: number | null;
  time: string;
  title: string;
  commit: string | null;
  /** Whether this thread made that commit. */
  isOwnCommit: boolean;
  /** The commit of its nearest ancestor that names one. */
  earlierCommit: string | null;
  /** How the tasks that started from it have ended, if not well. */
  troubles: { status: "failed" | "interrupted"; detail: string }[];
}

/** LangGraph writes a node's path as `~__pregel_pull, NAME`, and a `Send` as `~__pregel_push, N`. */
const nodeOf = (path: string): string | undefined =>
  path.includes("__pregel_push") ? "sent task" : /__pregel_pull, (.*)/s.exec(path)?.[1];

function titleOf({ source, step }: Outline, tasks: Task[]): string {
  const nodes = new Set(tasks.flatMap((it) => nodeOf(it.task_path) ?? []));
  const ran = [...nodes].map((it) => (it === "__start__" ? "Start" : it)).join(", ");
  return SOURCES.get(source ?? "") ?? (ran || (step === null ? "Checkpoint" : `Step ${step}`));
}

/** Newest first. */
export async function loadSteps(
  branch: string,
  thread: string,
  signal: AbortSignal,
): Promise<Step[]> {
  const [outlines, tasks] = await Promise.all([
    select<Outline>(branch, OUTLINES, [thread], signal),
    select<Task>(branch, TASKS, [thread], signal),
  ]);
  const tasksFrom = new Map<string | null, Task[]>();
  for (const task of tasks) {
    tasksFrom.set(task.checkpoint_id, [...(tasksFrom.get(task.checkpoint_id) ?? []), task]);
  }
  const steps = new Map<string, Step>();
  for (const outline of outlines.toReversed()) {
    const { checkpoint_id: id, checkpoint_ns: namespace } = outline;
    const parent = steps.get(`${namespace} ${outline.parent_id}`);
    const troubled = (tasksFrom.get(id) ?? []).filter((it) => it.trouble);
    steps.set(`${namespace} ${id}`, {
      id,
      namespace,
      subgraph: namespace.replace(/:[^|]*/g, "").replaceAll("|", " › "),
      parent,
      isOrphan: !parent && outline.parent_id !== null,
      number: outline.step,
      time: outline.created_at,
      title: titleOf(outline, tasksFrom.get(outline.parent_id) ?? []),
      commit: outline.data_commit,
      isOwnCommit: outline.author === thread,
      earlierCommit: parent?.commit ?? parent?.earlierCommit ?? null,
      troubles: troubled.map((it) => ({
        status: it.trouble === "__error__" ? "failed" : "interrupted",
        detail: it.detail ?? "",
      })),
    });
  }
  return [...steps.values()].reverse();
}

/** Parallel tasks have each left a commit, which the next node merges. */
export const isUnmerged = (step: Step): boolean =>
  step.commit === null && step.earlierCommit !== null;

export const movesData = (step: Step): boolean =>
  isUnmerged(step) || (step.isOwnCommit && !step.isOrphan && step.commit !== step.earlierCommit);

export const nameOf = ({ title, number }: Step): string =>
  number === null || title === `Step ${number}` ? title : `${title} (step ${number})`;
