import type { ComponentChildren, JSX, TargetedSubmitEvent } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../hooks";
import { Failure } from "./states";

interface Props {
  title: string;
  close: () => void;
  /** The main button. The dialog closes when its work has succeeded. */
  action?: { label: string; isDangerous?: boolean; run: (form: FormData) => Promise<unknown> };
  children: ComponentChildren;
}

export function Dialog({ title, close, action, children }: Props): JSX.Element {
  const [dialog, titleId, work] = [useRef<HTMLDialogElement>(null), useId(), useAction()];
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = (event: TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    work.run(async () => action?.run(form).then(() => dialog.current?.close()));
  };
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={close}>
      <form onSubmit={submit}>
        <h2 id={titleId}>{title}</h2>
        <div class="stack">
          {children}
          <Failure error={work.error} />
        </div>
        <footer>
          <button type="button" onClick={() => dialog.current?.close()}>
            {action ? "Cancel" : "Close"}
          </button>
          {action && (
            <button class={action.isDangerous ? "danger" : "primary"} aria-disabled={work.isBusy}>
              {action.label}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

/** A field's text, or undefined if it is empty. */
export const field = (form: FormData, name: string): string | undefined =>
  (form.get(name) as string | null)?.trim() || undefined;
