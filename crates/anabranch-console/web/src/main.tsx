import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { ApiError, get } from "./api";
import { ConsoleContext } from "./context";
import { CREDENTIAL_CHANGED, token } from "./credential";
import { useLoad } from "./hooks";
import { Login } from "./pages/Login";
import { Shell } from "./pages/Shell";
import { Await } from "./components/states";
import { useRoute } from "./route";
import "./styles/index.css";

async function homeBranch(signal: AbortSignal): Promise<string> {
  try {
    return (await get("/v1/branches/{branch}", { path: { branch: "main" }, signal })).name;
  } catch (error) {
    if (!(error instanceof ApiError) || error.kind === "unauthenticated") throw error;
    const { items } = await get("/v1/branches", { query: { limit: 1 }, signal });
    return items[0]?.name ?? "main";
  }
}

function LoggedIn(): JSX.Element {
  const { page, params } = useRoute();
  const loaded = useLoad(async (signal) => {
    const session = await get("/v1/me", { signal });
    return { ...session, home: await homeBranch(signal) };
  }, []);
  return (
    <Await loaded={loaded}>
      {(it) => (
        <ConsoleContext.Provider value={{ ...it, params, branch: params.branch ?? it.home }}>
          <Shell page={page} />
        </ConsoleContext.Provider>
      )}
    </Await>
  );
}

function App(): JSX.Element {
  const [current, setCurrent] = useState(token);
  const { page, params } = useRoute();
  useEffect(() => {
    const update = (): void => setCurrent(token());
    const events = [CREDENTIAL_CHANGED, "storage"];
    events.forEach((name) => addEventListener(name, update));
    return () => events.forEach((name) => removeEventListener(name, update));
  }, []);
  const code = page === "login" ? params.code : undefined;
  return current === null || code ? <Login code={code} /> : <LoggedIn key={current} />;
}

render(<App />, document.body.appendChild(document.createElement("div")));
