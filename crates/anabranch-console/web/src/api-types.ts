// Generated from the server's OpenAPI document. Do not edit it, but run:
// ANABRANCH_UPDATE=1 .venv/bin/pytest tests/server/test_console_types.py

import type { Json, JsonObject } from "./json";

export interface paths {
  "/console/login": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Exchange the code of a one-time login link for a token */
    post: operations["log_in"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/health": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Whether the server takes requests */
    get: operations["health"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/metrics": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Metrics for Prometheus */
    get: operations["metrics"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/openapi.json": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** This document */
    get: operations["openapi"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/audit/verify": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Follow the audit trail's hash chain */
    get: operations["verify_audit"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the branches, by name */
    get: operations["list_branches"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Describe a branch */
    get: operations["get_branch"];
    put?: never;
    post?: never;
    /** Discard a branch; its forks keep everything */
    delete: operations["discard"];
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/batch": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Run several statements in one transaction */
    post: operations["batch"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/changes": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /**
     * Stream the changes, in the order of their commits
     * @description The last event of each commit has that commit as its id. `Last-Event-ID` goes on after it.
     */
    get: operations["changes"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/cursors/drop": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Forget a cursor, and let go of the history that it keeps */
    post: operations["drop_cursor"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/diff": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Show the changes of the schema, and count the changed rows, threads and items */
    get: operations["diff"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/diff/items": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the store items that a merge into the parent would bring */
    get: operations["diff_items"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/diff/rows": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the changed rows, table by table */
    get: operations["diff_rows"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/diff/threads": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the threads that a merge into the parent would bring */
    get: operations["diff_threads"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/fork": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Fork a branch */
    post: operations["fork"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/log": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the head and its ancestors, newest first */
    get: operations["log"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/merge": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Merge this branch into another */
    post: operations["merge"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/merge_all": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Merge several branches into this one, as one commit */
    post: operations["merge_all"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/refresh": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Take in what this fork's parent has gained. For conflicts, the fork is the source */
    post: operations["refresh"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/reset": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Move the head to a point */
    post: operations["reset"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/restore": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Bring a discarded branch back */
    post: operations["restore"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/revert": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Undo one commit or merge, and keep what came later */
    post: operations["revert"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/revert_thread": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Undo all that a thread has published, and keep what others did */
    post: operations["revert_thread"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/sql": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Run one statement */
    post: operations["execute"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/store/delete": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Delete an item, if it exists */
    post: operations["delete_item"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/store/get": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Read an item */
    post: operations["get_item"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/store/namespaces": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** List the namespaces that have items, sorted */
    post: operations["list_namespaces"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/store/put": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Add or replace an item */
    post: operations["put_item"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/store/search": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Find items by namespace, filter and vector */
    post: operations["search_items"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/tag": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Name a commit, and keep its data */
    post: operations["tag"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the threads, by id */
    get: operations["list_threads"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads/{thread}": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Load a checkpoint */
    get: operations["load"];
    put?: never;
    post?: never;
    /** Delete a thread, if it exists */
    delete: operations["delete_thread"];
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads/{thread}/answer": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Answer the interrupt that a thread waits at */
    post: operations["answer"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads/{thread}/checkpoints": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List a thread's checkpoints, newest first */
    get: operations["history"];
    put?: never;
    /** Add a checkpoint */
    post: operations["save"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads/{thread}/fork": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Put a thread on a new branch, with its state and the data as at a checkpoint */
    post: operations["fork_thread"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/branches/{branch}/threads/{thread}/inspect": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Show a checkpoint as `agent.checkpoints` does, with its conversation */
    get: operations["inspect"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/discarded": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the discarded branches that can be restored, by id */
    get: operations["list_discarded"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/gc": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    /** Collect garbage now */
    post: operations["collect"];
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/me": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Describe the caller */
    get: operations["get_session"];
    put?: never;
    post?: never;
    /** Revoke the caller's token, if a login link made it */
    delete: operations["end_session"];
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/storage": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** Show the database's size, and how long things are kept */
    get: operations["storage"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/tags": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    /** List the tags, by name */
    get: operations["list_tags"];
    put?: never;
    post?: never;
    delete?: never;
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
  "/v1/tags/{tag}": {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    get?: never;
    put?: never;
    post?: never;
    /** Delete a tag */
    delete: operations["delete_tag"];
    options?: never;
    head?: never;
    patch?: never;
    trace?: never;
  };
}
export type webhooks = Record<string, never>;
export interface components {
  schemas: {
    Address: {
      key: string;
      namespace: string[];
    };
    Answer: {
      /** @description Needed if the thread waits at several. */
      interrupt_id?: string | null;
      /** @description The thread's, when its question was shown. If it has moved on since, this gives 404. */
      revision?: string | null;
      value: Json;
    };
    AuditReport: {
      /** @description Names the last entry and all before it. */
      anchor: string;
      /** Format: int64 */
      entries: number;
    };
    Batch: {
      /** @description A point to read instead. The batch then cannot write, and waits for no writer. */
      at?: string | null;
      /**
       * Format: int32
       * @description The most rows of each result. Default: all.
       */
      limit?: number | null;
      /** @description The commit's message. */
      message?: string | null;
      /** @description Instead of `statements`, one text in which semicolons end them. */
      script?: string | null;
      statements?: components["schemas"]["Statement"][] | null;
      /**
       * @description False if nothing depends on its queries, so that a merge of this fork does not check them.
       * @default true
       */
      watch?: boolean | null;
    };
    BatchResults: {
      /** @description One for each statement. */
      results: components["schemas"]["Rows"][];
    };
    Branch: {
      created_at: components["schemas"]["Time"];
      expires_at: components["schemas"]["Time"] | null;
      head: components["schemas"]["CommitId"];
      name: string;
      /** @description The branch that it was forked from, while that exists. */
      parent: string | null;
    };
    Change: {
      after: components["schemas"]["Row"] | null;
      before: components["schemas"]["Row"] | null;
      key: components["schemas"]["Row"] | null;
      op: components["schemas"]["Op"];
      table: string;
    };
    Checkpoint: {
      data_commit: components["schemas"]["CommitId"] | null;
      id: string;
      metadata: Json;
      parent: string | null;
      state: JsonObject;
      time: components["schemas"]["Time"];
    };
    Collected: {
      /** Format: int64 */
      bytes_after: number;
      /** Format: int64 */
      bytes_before: number;
    };
    /** @description The names are those of `system.commits`. */
    Commit: {
      actor: string;
      /** @description Where it was made. */
      branch: string;
      checkpoint_id: string | null;
      id: components["schemas"]["CommitId"];
      message: string | null;
      node: string | null;
      /** @description The first is the previous head of the branch. */
      parents: components["schemas"]["CommitId"][];
      thread_id: string | null;
      time: components["schemas"]["Time"];
    };
    /** @description A commit's id. */
    CommitId: string;
    Conflict: {
      base: components["schemas"]["Side"];
      /** @description One line for whoever did the work, such as a model: only the columns involved, and no advice. */
      brief: string;
      checkpoint_id: string | null;
      column: string | null;
      fork: string;
      /** @description What happened, and what would settle it. */
      hint: string;
      /** @description For `resolutions`. It changes with the rows, and is null if only an edit can settle it. */
      id: string | null;
      key: components["schemas"]["Row"] | null;
      kind: components["schemas"]["ConflictKind"];
      node: string | null;
      other: components["schemas"]["Row"] | null;
      parameters: components["schemas"]["Side"][];
      source: components["schemas"]["Side"];
      /** @description The statement that is stale. `base` is what it gave, and `target` what it would give now. */
      sql: string | null;
      table: string;
      target: components["schemas"]["Side"];
      /** @description The step of a thread that ran it. */
      thread_id: string | null;
    };
    /** @enum {string} */
    ConflictKind:
      | "cell"
      | "insert"
      | "delete"
      | "keyless"
      | "thread"
      | "item"
      | "schema"
      | "unique"
      | "foreign_key"
      | "constraint"
      | "stale";
    /** @enum {string} */
    ConflictPolicy: "fail" | "replay" | "source" | "target";
    Counts: {
      /** Format: int64 */
      deleted: number;
      /** Format: int64 */
      inserted: number;
      table: string;
      /** Format: int64 */
      updated: number;
    };
    CursorName: {
      name: string;
    };
    DiffSummary: {
      /** @description Of the threads and the store items, as the tables `agent.threads` and `agent.store`. */
      agent_counts: components["schemas"]["Counts"][];
      counts: components["schemas"]["Counts"][];
      schema: components["schemas"]["SchemaChange"][];
    } & {
      /**
       * @description Of a diff with the parent. A merge that is given it brings this diff or fails. It is null
       *     if the caller cannot read all of each changed table, thread and item.
       */
      revision: string | null;
    };
    /** @description The names are those of `system.discarded`. */
    DiscardedBranch: {
      discarded_at: components["schemas"]["Time"];
      discarded_by: string;
      expires_at: components["schemas"]["Time"] | null;
      head: components["schemas"]["CommitId"];
      /** @description Tells it from others of the same name. */
      id: string;
      name: string;
      /** @description The branch that it was forked from, if that existed when it was discarded. */
      parent: string | null;
    };
    /** @description The answer of a write that has nothing to tell. */
    Done: JsonObject;
    Error: {
      /** @description Those that stopped a merge. */
      conflicts?: components["schemas"]["Conflict"][];
      kind: components["schemas"]["ErrorKind"];
      /** @description What happened, and what to do. */
      message: string;
    };
    /** @enum {string} */
    ErrorKind:
      | "invalid_input"
      | "sql"
      | "unauthenticated"
      | "permission_denied"
      | "not_found"
      | "already_exists"
      | "constraint"
      | "merge_conflict"
      | "busy"
      | "unknown_outcome"
      | "limit_exceeded"
      | "interrupted"
      | "unavailable"
      | "corrupt"
      | "storage"
      | "internal";
    /** @enum {string} */
    ErrorPolicy: "fail" | "skip";
    Execute: {
      /** @description A point to read instead of the head. */
      at?: string | null;
      /** @description The `next` of the page before. */
      cursor?: string | null;
      /**
       * Format: int32
       * @description The most rows on a query's page.
       * @default 1000
       */
      limit?: number | null;
      params?: components["schemas"]["Parameters"] | null;
      /** @example select 1 */
      sql: string;
      /**
       * @description False for a query that nothing depends on, so that a merge of this fork does not check it.
       * @default true
       */
      watch?: boolean | null;
    };
    Fork: {
      /** @description Where it starts: a point for a branch, a checkpoint's id for a thread. Default: now. */
      at?: string | null;
      /** @description Default: a new name that starts with `fork-`. */
      name?: string | null;
      /**
       * @description After this long the fork is discarded.
       * @example 12h
       */
      ttl?: string | null;
    };
    Head: {
      head: string;
    };
    Inspection: components["schemas"]["Checkpoint"] & {
      /** @description The conversation up to it, each as a row of `agent.messages`. */
      messages: components["schemas"]["Message"][];
    };
    Item: {
      /** Format: date-time */
      created_at: string;
      /** Format: date-time */
      expires_at: string | null;
      key: string;
      namespace: string[];
      /**
       * Format: double
       * @description The cosine similarity, in a search by vector.
       */
      score: number | null;
      /** Format: date-time */
      updated_at: string;
      value: components["schemas"]["Value"];
    };
    ItemChange: {
      after: components["schemas"]["ItemValue"] | null;
      before: components["schemas"]["ItemValue"] | null;
      key: string;
      namespace: string[];
      op: components["schemas"]["Op"];
    };
    /** @description A store item's value, as `agent.store` shows it. */
    ItemValue: JsonObject;
    Login: {
      code: string;
    };
    Merge: {
      /** @description Whether threads and the store are merged. Default: yes, unless `tables` is given. */
      agent?: boolean | null;
      /** @description Reports what would happen, conflicts included, and changes nothing. */
      dry_run?: boolean;
      /** @description Default: the branch's parent. */
      into?: string | null;
      /**
       * Format: int32
       * @description The most that the result lists in `conflicts`, and in `resolved`.
       */
      max_conflicts?: number | null;
      message?: string | null;
      on_conflict?: components["schemas"]["ConflictPolicy"];
      /**
       * @description By a conflict's `id`: `"source"`, `"target"`, `{"value": ...}` for a cell, or `{"row": {...}}`
       *     or `"delete"` for a row. `on_conflict` decides the others.
       */
      resolutions?: JsonObject | null;
      /** @description That of the diff that was reviewed. If the fork has moved since, the merge gives 409. */
      revision?: string | null;
      stale?: components["schemas"]["Stale"] | null;
      /** @description Only these tables. */
      tables?: string[] | null;
    };
    MergeAll: {
      /** @description Whether threads and the store are merged. Default: yes, unless `tables` is given. */
      agent?: boolean | null;
      /** @description Reports what would happen, conflicts included, and changes nothing. */
      dry_run?: boolean;
      forks: string[];
      message?: string | null;
      on_conflict?: components["schemas"]["ConflictPolicy"];
      /** @description `skip` leaves out the forks that cannot be merged. */
      on_error?: components["schemas"]["ErrorPolicy"];
      stale?: components["schemas"]["Stale"] | null;
      /** @description Only these tables. */
      tables?: string[] | null;
    };
    MergeResult: {
      commit: components["schemas"]["CommitId"] | null;
      /** @description Those that would stop the merge. Only a dry run has any. */
      conflicts: components["schemas"]["Conflict"][];
      counts: components["schemas"]["Counts"][];
      /** @description After the revert of a thread, the keys of the effects that it has made. Nothing undoes those. */
      effects: string[];
      /** @description Why it changed nothing, where that could surprise. */
      note: string | null;
      /** @description Those that `on_conflict` decided. */
      resolved: components["schemas"]["Conflict"][];
      /**
       * Format: int64
       * @description How many threads were copied or deleted.
       */
      threads: number;
    } & {
      /** @description How many conflicts would stop the merge, listed or not. */
      conflict_count: number;
      skipped: components["schemas"]["Skipped"][];
    };
    /** @description A chat message, as in `agent.messages`. */
    Message: {
      /** @description The text, or JSON if it is made of blocks. */
      content: string;
      id: string | null;
      /** @description `user`, `assistant`, `system` or `tool`, however the message spells it. */
      role: string;
      tool_call_id: string | null;
      /** @description JSON, if there are any. */
      tool_calls: string | null;
    };
    Namespace: string[];
    Namespaces: {
      cursor?: string | null;
      /**
       * Format: int32
       * @default 100
       */
      limit?: number | null;
      /**
       * Format: int32
       * @description Deeper namespaces are cut to this many segments.
       */
      max_depth?: number | null;
      /** @description Here and in `suffix`, the segment `*` matches any. */
      prefix?: string[] | null;
      suffix?: string[] | null;
    };
    NewSession: {
      token: string;
    };
    NewTag: {
      /** @description A point. Default: the head. */
      at?: string | null;
      name: string;
    };
    /** @enum {string} */
    Op: "insert" | "update" | "delete";
    Page_Branch: {
      items: {
        created_at: components["schemas"]["Time"];
        expires_at: components["schemas"]["Time"] | null;
        head: components["schemas"]["CommitId"];
        name: string;
        /** @description The branch that it was forked from, while that exists. */
        parent: string | null;
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Change: {
      items: {
        after: components["schemas"]["Row"] | null;
        before: components["schemas"]["Row"] | null;
        key: components["schemas"]["Row"] | null;
        op: components["schemas"]["Op"];
        table: string;
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Checkpoint: {
      items: {
        data_commit: components["schemas"]["CommitId"] | null;
        id: string;
        metadata: Json;
        parent: string | null;
        state: JsonObject;
        time: components["schemas"]["Time"];
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Commit: {
      items: {
        actor: string;
        /** @description Where it was made. */
        branch: string;
        checkpoint_id: string | null;
        id: components["schemas"]["CommitId"];
        message: string | null;
        node: string | null;
        /** @description The first is the previous head of the branch. */
        parents: components["schemas"]["CommitId"][];
        thread_id: string | null;
        time: components["schemas"]["Time"];
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_DiscardedBranch: {
      items: {
        discarded_at: components["schemas"]["Time"];
        discarded_by: string;
        expires_at: components["schemas"]["Time"] | null;
        head: components["schemas"]["CommitId"];
        /** @description Tells it from others of the same name. */
        id: string;
        name: string;
        /** @description The branch that it was forked from, if that existed when it was discarded. */
        parent: string | null;
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Item: {
      items: {
        /** Format: date-time */
        created_at: string;
        /** Format: date-time */
        expires_at: string | null;
        key: string;
        namespace: string[];
        /**
         * Format: double
         * @description The cosine similarity, in a search by vector.
         */
        score: number | null;
        /** Format: date-time */
        updated_at: string;
        value: components["schemas"]["Value"];
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_ItemChange: {
      items: {
        after: components["schemas"]["ItemValue"] | null;
        before: components["schemas"]["ItemValue"] | null;
        key: string;
        namespace: string[];
        op: components["schemas"]["Op"];
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Namespace: {
      items: string[][];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Tag: {
      items: {
        commit: string;
        name: string;
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_Thread: {
      items: {
        /** @description Whether a worker is on it. Null if it has none, and is not meant to. */
        alive: boolean | null;
        /** Format: int64 */
        checkpoints: number;
        /** Format: date-time */
        created_at: string | null;
        id: string;
        /** @description What an interrupted thread waits for. */
        interrupts: Json;
        /** @description For an answer to its interrupts. */
        revision: string | null;
        status: components["schemas"]["Status"];
        /** @description Whether its last checkpoint names data that is not in the branch's history. */
        unpublished: boolean;
        /** Format: date-time */
        updated_at: string | null;
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    Page_ThreadChange: {
      items: {
        after: components["schemas"]["Row"] | null;
        before: components["schemas"]["Row"] | null;
        id: string;
        op: components["schemas"]["Op"];
      }[];
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
    };
    /** @description Each is null, a boolean, a number, text, or bytes as `{"$hex": "00ff"}`. */
    Parameters: components["schemas"]["Value"][] | JsonObject;
    Put: {
      key: string;
      namespace: string[];
      /**
       * @description After this long the item is gone.
       * @example 30d
       */
      ttl?: string | null;
      value: JsonObject;
      /** @description The embeddings of its texts, for a search by vector. */
      vectors?: number[][];
    };
    Refresh: {
      /** @description Whether threads and the store are merged. Default: yes, unless `tables` is given. */
      agent?: boolean | null;
      /** @description Reports what would happen, conflicts included, and changes nothing. */
      dry_run?: boolean;
      message?: string | null;
      on_conflict?: components["schemas"]["ConflictPolicy"];
      stale?: components["schemas"]["Stale"] | null;
      /** @description Only these tables. */
      tables?: string[] | null;
    };
    Reset: {
      /** @description A branch, a tag, a commit id or a time. */
      point: string;
    };
    Restore: {
      /** @description Which of several discarded branches with that name. Default: the last to be discarded. */
      id?: string | null;
      /** @description Default: the name that it had. */
      new_name?: string | null;
    };
    /** @description In seconds. Null is for ever. */
    Retention: {
      /** Format: int64 */
      audit: number | null;
      /** Format: int64 */
      discarded: number | null;
      /** Format: int64 */
      forks: number | null;
      /** Format: int64 */
      history: number | null;
      /** Format: int64 */
      items: number | null;
      /** Format: int64 */
      threads: number | null;
    };
    Revert: {
      /** @description Whether threads and the store are merged. Default: yes, unless `tables` is given. */
      agent?: boolean | null;
      /** @description Its id, or any point. */
      commit: string;
      /** @description Reports what would happen, conflicts included, and changes nothing. */
      dry_run?: boolean;
      message?: string | null;
      on_conflict?: components["schemas"]["ConflictPolicy"];
      /** @description Only these tables. */
      tables?: string[] | null;
    };
    RevertThread: {
      /** @description Whether threads and the store are merged. Default: yes, unless `tables` is given. */
      agent?: boolean | null;
      /** @description Reports what would happen, conflicts included, and changes nothing. */
      dry_run?: boolean;
      message?: string | null;
      on_conflict?: components["schemas"]["ConflictPolicy"];
      /** @description Only these tables. */
      tables?: string[] | null;
      /** @description Its id. */
      thread: string;
    };
    /** @description Each column's value. A blob is `{"$hex": "00ff"}`, and an infinity `{"$real": "inf"}`. */
    Row: JsonObject;
    Rows: {
      columns: string[];
      /** @description Whether a batch's `limit` has left rows out. */
      cut?: boolean;
      /** Format: int64 */
      lastrowid: number | null;
      /** @description The cursor of the next page, or null on the last. */
      next: string | null;
      /**
       * Format: int64
       * @description How many rows an INSERT, UPDATE or DELETE changed.
       */
      rowcount: number | null;
      rows: components["schemas"]["Value"][][];
    };
    Save: {
      metadata?: JsonObject;
      /**
       * @description The checkpoint that was loaded, or null if there was none. If the thread has moved on, the
       *     save fails as `busy`. Without this field it simply appends.
       */
      parent?: string | null;
      /** @description Continues from `parent` although it is not the newest. */
      rewind?: boolean;
      state: JsonObject;
    };
    Saved: {
      id: string;
    };
    SchemaChange: {
      after: string | null;
      /** @description The definition, or in a rename the name. */
      before: string | null;
      /** @description `table`, `column`, `index`, `view`, `trigger` or `rule`. */
      kind: string;
      name: string;
      op: components["schemas"]["SchemaOp"];
      table: string;
    };
    /** @enum {string} */
    SchemaOp: "create" | "drop" | "rename" | "alter";
    Search: {
      cursor?: string | null;
      /** @description Fields with values, or with `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte`. */
      filter?: JsonObject | null;
      /**
       * Format: int32
       * @default 100
       */
      limit?: number | null;
      /** @description Whole segments, matched literally. */
      prefix?: string[];
      /** @description Puts the nearest items first. */
      vector?: number[] | null;
    };
    Session: {
      /** @description Whether the token has every right. */
      admin: boolean;
      database: string;
      role: string;
    };
    /**
     * @description What one version has at the place of a conflict: a cell, a row, a definition, the first rows
     *     of a result, or null.
     */
    Side: Json;
    Skipped: {
      error: components["schemas"]["Error"];
      fork: string;
    };
    /**
     * @description What a merge does if one of the source's statements would now have another outcome.
     * @enum {string}
     */
    Stale: "fail" | "ignore";
    Statement: {
      params?: components["schemas"]["Parameters"] | null;
      /** @example select 1 */
      sql: string;
    };
    /** @enum {string} */
    Status: "running" | "interrupted" | "failed" | "done";
    Storage: {
      /** Format: int64 */
      bytes: number;
      retention: components["schemas"]["Retention"];
    };
    Tag: {
      commit: string;
      name: string;
    };
    Thread: {
      /** @description Whether a worker is on it. Null if it has none, and is not meant to. */
      alive: boolean | null;
      /** Format: int64 */
      checkpoints: number;
      /** Format: date-time */
      created_at: string | null;
      id: string;
      /** @description What an interrupted thread waits for. */
      interrupts: Json;
      /** @description For an answer to its interrupts. */
      revision: string | null;
      status: components["schemas"]["Status"];
      /** @description Whether its last checkpoint names data that is not in the branch's history. */
      unpublished: boolean;
      /** Format: date-time */
      updated_at: string | null;
    };
    ThreadChange: {
      after: components["schemas"]["Row"] | null;
      before: components["schemas"]["Row"] | null;
      id: string;
      op: components["schemas"]["Op"];
    };
    /** Format: date-time */
    Time: string;
    Value: Json;
  };
  responses: never;
  parameters: never;
  requestBodies: never;
  headers: never;
  pathItems: never;
}
export type Address = components["schemas"]["Address"];
export type Answer = components["schemas"]["Answer"];
export type AuditReport = components["schemas"]["AuditReport"];
export type Batch = components["schemas"]["Batch"];
export type BatchResults = components["schemas"]["BatchResults"];
export type Branch = components["schemas"]["Branch"];
export type Change = components["schemas"]["Change"];
export type Checkpoint = components["schemas"]["Checkpoint"];
export type Collected = components["schemas"]["Collected"];
export type Commit = components["schemas"]["Commit"];
export type CommitId = components["schemas"]["CommitId"];
export type Conflict = components["schemas"]["Conflict"];
export type ConflictKind = components["schemas"]["ConflictKind"];
export type ConflictPolicy = components["schemas"]["ConflictPolicy"];
export type Counts = components["schemas"]["Counts"];
export type CursorName = components["schemas"]["CursorName"];
export type DiffSummary = components["schemas"]["DiffSummary"];
export type DiscardedBranch = components["schemas"]["DiscardedBranch"];
export type Done = components["schemas"]["Done"];
export type Error = components["schemas"]["Error"];
export type ErrorKind = components["schemas"]["ErrorKind"];
export type ErrorPolicy = components["schemas"]["ErrorPolicy"];
export type Execute = components["schemas"]["Execute"];
export type Fork = components["schemas"]["Fork"];
export type Head = components["schemas"]["Head"];
export type Inspection = components["schemas"]["Inspection"];
export type Item = components["schemas"]["Item"];
export type ItemChange = components["schemas"]["ItemChange"];
export type ItemValue = components["schemas"]["ItemValue"];
export type Login = components["schemas"]["Login"];
export type Merge = components["schemas"]["Merge"];
export type MergeAll = components["schemas"]["MergeAll"];
export type MergeResult = components["schemas"]["MergeResult"];
export type Message = components["schemas"]["Message"];
export type Namespace = components["schemas"]["Namespace"];
export type Namespaces = components["schemas"]["Namespaces"];
export type NewSession = components["schemas"]["NewSession"];
export type NewTag = components["schemas"]["NewTag"];
export type Op = components["schemas"]["Op"];
export type PageBranch = components["schemas"]["Page_Branch"];
export type PageChange = components["schemas"]["Page_Change"];
export type PageCheckpoint = components["schemas"]["Page_Checkpoint"];
export type PageCommit = components["schemas"]["Page_Commit"];
export type PageDiscardedBranch = components["schemas"]["Page_DiscardedBranch"];
export type PageItem = components["schemas"]["Page_Item"];
export type PageItemChange = components["schemas"]["Page_ItemChange"];
export type PageNamespace = components["schemas"]["Page_Namespace"];
export type PageTag = components["schemas"]["Page_Tag"];
export type PageThread = components["schemas"]["Page_Thread"];
export type PageThreadChange = components["schemas"]["Page_ThreadChange"];
export type Parameters = components["schemas"]["Parameters"];
export type Put = components["schemas"]["Put"];
export type Refresh = components["schemas"]["Refresh"];
export type Reset = components["schemas"]["Reset"];
export type Restore = components["schemas"]["Restore"];
export type Retention = components["schemas"]["Retention"];
export type Revert = components["schemas"]["Revert"];
export type RevertThread = components["schemas"]["RevertThread"];
export type Row = components["schemas"]["Row"];
export type Rows = components["schemas"]["Rows"];
export type Save = components["schemas"]["Save"];
export type Saved = components["schemas"]["Saved"];
export type SchemaChange = components["schemas"]["SchemaChange"];
export type SchemaOp = components["schemas"]["SchemaOp"];
export type Search = components["schemas"]["Search"];
export type Session = components["schemas"]["Session"];
export type Side = components["schemas"]["Side"];
export type Skipped = components["schemas"]["Skipped"];
export type Stale = components["schemas"]["Stale"];
export type Statement = components["schemas"]["Statement"];
export type Status = components["schemas"]["Status"];
export type Storage = components["schemas"]["Storage"];
export type Tag = components["schemas"]["Tag"];
export type Thread = components["schemas"]["Thread"];
export type ThreadChange = components["schemas"]["ThreadChange"];
export type Time = components["schemas"]["Time"];
export type Value = components["schemas"]["Value"];
export type $defs = Record<string, never>;
export interface operations {
  log_in: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Login"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["NewSession"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  health: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  metrics: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/openmetrics-text": string;
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  openapi: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": JsonObject;
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  verify_audit: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["AuditReport"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  list_branches: {
    parameters: {
      query?: {
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Branch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  get_branch: {
    parameters: {
      query?: never;
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Branch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  discard: {
    parameters: {
      query?: {
        /** @description Leaves no way to restore it, so that the next collection frees its space. */
        purge?: boolean;
      };
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  batch: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Batch"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["BatchResults"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  changes: {
    parameters: {
      query?: {
        /** @description Where the feed, or a new cursor, starts. Default: with the oldest data that is kept. */
        since?: string;
        /** @description Remembers under this name what has been sent. */
        cursor?: string;
        /** @description Names or patterns, with commas between them. */
        tables?: string;
        /** @description Keeps the stream open for what comes later. */
        follow?: boolean;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "text/event-stream": unknown;
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  drop_cursor: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["CursorName"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  diff: {
    parameters: {
      query?: {
        /** @description The older point. Default: the branch's merge base with its parent. */
        against?: string;
        /** @description The newer point, if `against` is given. Default: the head. */
        at?: string;
        /** @description Only this table. */
        table?: string;
        /** @description That of an earlier answer. If the branch's diff has changed since, the request gives 409. */
        revision?: string;
        /** @description `false` leaves `counts` and `agent_counts` empty, and so reads no row. */
        counts?: boolean;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["DiffSummary"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  diff_items: {
    parameters: {
      query?: {
        /** @description That of `/diff`. If the fork has changed since, its threads and items included, the request gives 409. */
        revision?: string;
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_ItemChange"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  diff_rows: {
    parameters: {
      query?: {
        /** @description The older point. Default: the branch's merge base with its parent. */
        against?: string;
        /** @description The newer point, if `against` is given. Default: the head. */
        at?: string;
        /** @description Only this table. */
        table?: string;
        /** @description That of an earlier answer. If the branch's diff has changed since, the request gives 409. */
        revision?: string;
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Change"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  diff_threads: {
    parameters: {
      query?: {
        /** @description That of `/diff`. If the fork has changed since, its threads and items included, the request gives 409. */
        revision?: string;
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_ThreadChange"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  fork: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Fork"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Branch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  log: {
    parameters: {
      query?: {
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Commit"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  merge: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Merge"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["MergeResult"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  merge_all: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["MergeAll"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["MergeResult"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  refresh: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Refresh"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["MergeResult"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  reset: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Reset"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Head"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  restore: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Restore"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Branch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  revert: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Revert"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["MergeResult"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  revert_thread: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["RevertThread"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["MergeResult"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  execute: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Execute"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Rows"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  delete_item: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Address"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  get_item: {
    parameters: {
      query?: never;
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Address"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Item"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  list_namespaces: {
    parameters: {
      query?: never;
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Namespaces"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Namespace"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  put_item: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Put"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  search_items: {
    parameters: {
      query?: never;
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Search"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Item"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  tag: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["NewTag"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Tag"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  list_threads: {
    parameters: {
      query?: {
        status?: "running" | "interrupted" | "failed" | "done";
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /**
         * @description The branch's name, with any `/` as `%2F`.
         * @example main
         */
        branch: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Thread"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  load: {
    parameters: {
      query?: {
        /** @description A checkpoint's id. Default: the newest. */
        at?: string;
      };
      header?: never;
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Checkpoint"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  delete_thread: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  answer: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Answer"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  history: {
    parameters: {
      query?: {
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Checkpoint"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  save: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Save"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Saved"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  fork_thread: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody: {
      content: {
        "application/json": components["schemas"]["Fork"];
      };
    };
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Branch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  inspect: {
    parameters: {
      query?: {
        /** @description A checkpoint's id. Default: the newest. */
        at?: string;
        /** @description That of a subgraph, as `agent.checkpoints` has it. */
        namespace?: string;
      };
      header?: never;
      path: {
        /** @example main */
        branch: string;
        /** @description The thread's id, percent-encoded. */
        thread: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Inspection"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  list_discarded: {
    parameters: {
      query?: {
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_DiscardedBranch"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  collect: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Collected"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  get_session: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Session"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  end_session: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  storage: {
    parameters: {
      query?: never;
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Storage"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  list_tags: {
    parameters: {
      query?: {
        /** @description The most items on the page. */
        limit?: number;
        /** @description The `next` of the page before. */
        cursor?: string;
      };
      header?: never;
      path?: never;
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Page_Tag"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
  delete_tag: {
    parameters: {
      query?: never;
      header?: {
        /** @description For a day, a repeat of the request gets the first response. */
        "Idempotency-Key"?: string;
      };
      path: {
        tag: string;
      };
      cookie?: never;
    };
    requestBody?: never;
    responses: {
      /** @description Success */
      200: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Done"];
        };
      };
      /** @description Failure */
      default: {
        headers: {
          [name: string]: unknown;
        };
        content: {
          "application/json": components["schemas"]["Error"];
        };
      };
    };
  };
}
