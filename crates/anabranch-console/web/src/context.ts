import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Session } from "./api-types";
import type { Route } from "./route";

export interface Context extends Session {
  /** The one that the link names, or else `main` or the first that the role can see. */
  branch: string;
  home: string;
  params: Route["params"];
}

export const ConsoleContext = createContext<Context | null>(null);

export const useConsole = (): Context => useContext(ConsoleContext)!;
