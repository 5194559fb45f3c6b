// Applies the migrations in ./drizzle, adds a loan, and prints them all.

import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import { borrowers, loans } from "./second.js";

const db = drizzle(process.env.DATABASE_URL);
await migrate(db, { migrationsFolder: "drizzle" });
await db.transaction(async (tx) => {
  const [bob] = await tx.insert(borrowers).values({ name: "Bob" }).returning();
  const loan = { borrower: bob.id, amount: "7", status: "late", terms: { years: 2 } };
  await tx.insert(loans).values(loan);
});
const { id, amount, status, terms } = loans;
const found = await db
  .select({ id, name: borrowers.name, amount, status, terms })
  .from(loans)
  .innerJoin(borrowers, eq(loans.borrower, borrowers.id))
  .orderBy(status);
console.log(JSON.stringify(found.map(Object.values)));
await db.$client.end();
