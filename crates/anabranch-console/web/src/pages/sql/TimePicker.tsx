import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { select } from "../../api";
import { useConsole } from "../../context";
import { useLoad } from "../../hooks";
import { Dialog, field } from "../../components/Dialog";
import { Icon } from "../../components/Icon";
import { amend } from "../../route";
import { type Commit, describe, newestCommits } from "../branches/commits";

const RECENT_COMMITS = 30;

function Points({ branch }: { branch: string }): JSX.Element {
  const { value: [tags, commits] = [[], []] } = useLoad(
    async (signal): Promise<[{ name: string }[], Commit[]]> => {
      const sql = "select head from system.branches where name = ?";
      const [own] = await select<{ head: string }>(branch, sql, [branch], signal);
      return Promise.all([
        select<{ name: string }>(branch, "select name from system.tags limit 100", [], signal),
        newestCommits(branch, own?.head, RECENT_COMMITS, signal),
      ]);
    },
    [branch],
  );
  return (
    <select name="point">
      <option value="">Now</option>
      {tags.map(({ name }) => (
        <option value={name}>Tag {name}</option>
      ))}
      {commits.map((it) => (
        <option value={it.id}>
          {new Date(it.time).toLocaleString()} · {describe(it).slice(0, 60)}
        </option>
      ))}
    </select>
  );
}

export function TimePicker(): JSX.Element {
  const { branch, params } = useConsole();
  const [isOpen, setOpen] = useState(false);
  const run = (form: FormData): Promise<void> => {
    const time = field(form, "time");
    return Promise.resolve(
      amend({ at: time ? new Date(time).toISOString() : field(form, "point") }),
    );
  };
  return (
    <>
      <button aria-label={`Time: ${params.at ?? "now"}`} onClick={() => setOpen(true)}>
        <Icon name="clock" /> {params.at ?? "Now"}
      </button>
      {params.at && <span class="badge interrupted">read-only</span>}
      {isOpen && (
        <Dialog
          title="Read the data as it was"
          close={() => setOpen(false)}
          action={{ label: "Go", run }}
        >
          <label>
            At a tag or a recent commit <Points branch={branch} />
          </label>
          <label>
            Or at a time, in your zone <input name="time" type="datetime-local" step="1" />
          </label>
        </Dialog>
      )}
    </>
  );
}
