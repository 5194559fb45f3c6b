import type { JSX, TargetedSubmitEvent } from "preact";
import { useEffect } from "preact/hooks";
import { get, post } from "../api";
import { setToken, token } from "../credential";
import { useAction, useTitle } from "../hooks";
import { field } from "../components/Dialog";
import { Failure, Spinner } from "../components/states";
import { href } from "../route";

/** `code` is that of a one-time link. */
export function Login({ code }: { code?: string }): JSX.Element {
  const action = useAction();
  useTitle("Log in");
  useEffect(() => {
    if (code === undefined) return;
    action.run(async () => {
      try {
        setToken((await post("/console/login", { body: { code } })).token, "browser");
      } catch (error) {
        // A link that is opened again needs no second login.
        if (token() === null) throw error;
      } finally {
        location.replace(href("branches"));
      }
    });
  }, [code]);
  const submit = (event: TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const given = encodeURI(field(form, "token") ?? "");
    action.run(async () => {
      await get("/v1/me", { token: given });
      setToken(given, form.has("stay") ? "browser" : "tab");
    });
  };
  if (code !== undefined) return <Spinner>Logging in…</Spinner>;
  return (
    <main class="login stack">
      <img src="icon.svg" alt="" width="48" height="48" />
      <h1>Log in to Anabranch</h1>
      <Failure error={action.error} />
      <form class="box stack" onSubmit={submit}>
        <label>
          Token
          <input name="token" type="password" required autoFocus autoComplete="off" />
        </label>
        <label class="choice">
          <input name="stay" type="checkbox" /> Stay logged in on this browser
        </label>
        <button class="primary">Log in</button>
      </form>
      <p class="muted">
        Run <code>anabranch ui DATABASE</code> for a login link, or{" "}
        <code>anabranch token DATABASE create</code> for a token.
      </p>
    </main>
  );
}
