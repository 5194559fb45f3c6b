// Since first.js: a value of the enum, the identity's increment, a NOT NULL, a column and an index.

import { index, integer, jsonb, numeric, pgEnum } from "drizzle-orm/pg-core";
import { borrowers, lending } from "./first.js";

export { borrowers, lending };
export const status = pgEnum("status", ["open", "late", "paid"]);

export const loans = lending.table(
  "loans",
  {
    id: integer().primaryKey().generatedAlwaysAsIdentity({ startWith: 1000, increment: 5 }),
    borrower: integer().references(() => borrowers.id, { onDelete: "cascade" }),
    amount: numeric({ precision: 12, scale: 2 }).notNull(),
    status: status().notNull().default("open"),
    terms: jsonb(),
  },
  (table) => [index("by_borrower").on(table.borrower)],
);
