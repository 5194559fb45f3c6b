// The buttons that change branches, each with its dialog.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { del, post } from "../api";
import { go } from "../route";
import { Dialog, field } from "./Dialog";
import { Icon, type IconName } from "./Icon";

function Opener(props: {
  icon: IconName;
  label: string;
  class?: string;
  children: (close: () => void) => ComponentChildren;
}): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button type="button" class={props.class} onClick={() => setOpen(true)}>
        <Icon name={props.icon} /> {props.label}
      </button>
      {isOpen && props.children(() => setOpen(false))}
    </>
  );
}

export function ForkButton(props: {
  label: string;
  branch: string;
  /** Forks this thread of the branch, with `at` as its checkpoint. */
  thread?: string;
  at?: string;
  children: ComponentChildren;
}): JSX.Element {
  const run = async (form: FormData): Promise<void> => {
    const { branch, thread, at } = props;
    const body = { name: field(form, "name"), ttl: field(form, "ttl"), at };
    const fork = await (thread === undefined
      ? post("/v1/branches/{branch}/fork", { path: { branch }, body })
      : post("/v1/branches/{branch}/threads/{thread}/fork", { path: { branch, thread }, body }));
    go("branches", { branch: fork.name });
  };
  return (
    <Opener icon="branch" label={props.label}>
      {(close) => (
        <Dialog title="New fork" close={close} action={{ label: "Create fork", run }}>
          <p class="muted">{props.children}</p>
          <label>
            Name <input name="name" placeholder="Made up if empty" autoComplete="off" />
          </label>
          <label>
            Discard it after
            <select name="ttl">
              <option value="">Never</option>
              <option value="1h">1 hour</option>
              <option value="1d">1 day</option>
              <option value="7d">7 days</option>
            </select>
          </label>
        </Dialog>
      )}
    </Opener>
  );
}

export function ResetButton({ branch, point }: { branch: string; point: string }): JSX.Element {
  const run = (): Promise<void> =>
    post("/v1/branches/{branch}/reset", { path: { branch }, body: { point } }).then(() =>
      go("branches", { branch }),
    );
  return (
    <Opener icon="reset" label="Reset to here" class="danger">
      {(close) => (
        <Dialog
          title={`Reset ${branch}?`}
          close={close}
          action={{ label: "Reset", isDangerous: true, run }}
        >
          <p>
            The tables of <b>{branch}</b> go back to commit <code>{point}</code>. Its threads stay
            as they are. The present head can be read, and reset to, inside the history window.
          </p>
        </Dialog>
      )}
    </Opener>
  );
}

export function DiscardButton(props: { branch: string; parent: string | null }): JSX.Element {
  const { branch, parent } = props;
  const run = (): Promise<void> =>
    del("/v1/branches/{branch}", { path: { branch } }).then(() =>
      go("branches", { branch: parent }),
    );
  return (
    <Opener icon="trash" label="Discard" class="danger">
      {(close) => (
        <Dialog
          title={`Discard ${branch}?`}
          close={close}
          action={{ label: "Discard branch", isDangerous: true, run }}
        >
          <p>
            Whatever <b>{branch}</b> has not merged goes with it, its threads too. Its own forks
            keep everything. <code>anabranch restore</code> can bring it back, for a day by default.
          </p>
        </Dialog>
      )}
    </Opener>
  );
}
