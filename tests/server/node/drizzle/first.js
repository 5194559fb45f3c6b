// The first version of a Drizzle schema. test_drizzle.py migrates to it, and then to second.js.

import { integer, numeric, pgEnum, pgSchema, pgTable, serial, text } from "drizzle-orm/pg-core";

export const lending = pgSchema("lending");
export const status = pgEnum("status", ["open", "paid"]);

export const borrowers = pgTable("borrowers", {
  id: serial().primaryKey(),
  name: text().notNull().unique(),
});

export const loans = lending.table("loans", {
  id: integer().primaryKey().generatedAlwaysAsIdentity({ startWith: 1000, increment: 10 }),
  borrower: integer().references(() => borrowers.id, { onDelete: "cascade" }),
  amount: numeric({ precision: 12, scale: 2 }),
  status: status().notNull().default("open"),
});
